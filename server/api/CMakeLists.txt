aotiserve_library(api
  SOURCES api.cc api_keys.cc classification.cc descriptions.cc factory.cc
          open_inference.cc shadows.cc triton_shapes.cc
  USES aotiserve_compiled_model aotiserve_exported_model aotiserve_pipeline
       aotiserve_python_step aotiserve_sequence_model aotiserve_triton)
