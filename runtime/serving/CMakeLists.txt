aotiserve_library(serving
  SOURCES analysis.cc compiled_model.cc probe_cache.cc
  USES aotiserve_probing aotiserve_worker Boost::headers)
