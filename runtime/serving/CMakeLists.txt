aotiserve_library(serving
  SOURCES analysis.cc compiled_model.cc probe_cache.cc sequence_model.cc sequence_table.cc
          state_wiring.cc
  USES aotiserve_probing aotiserve_worker Boost::headers)
