aotiserve_library(serving
  SOURCES analysis.cc compiled_model.cc
  USES aotiserve_probing aotiserve_worker)
