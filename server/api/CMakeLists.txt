aotiserve_library(api
  SOURCES account.cc api.cc calls.cc classification.cc descriptions.cc open_inference.cc
          triton_shapes.cc
  USES aotiserve_lifecycle aotiserve_triton)
