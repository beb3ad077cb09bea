aotiserve_library(api
  SOURCES account.cc api.cc api_keys.cc calls.cc classification.cc descriptions.cc factory.cc
          open_inference.cc triton_shapes.cc
  USES aotiserve_lifecycle aotiserve_triton)
