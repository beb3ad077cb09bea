aotiserve_library(compiled_model
  SOURCES analysis.cc compiled_model.cc probe_cache.cc probe_worker.cc
  USES aotiserve_probing aotiserve_serving aotiserve_worker Boost::headers)
