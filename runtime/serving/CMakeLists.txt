aotiserve_library(serving
  SOURCES analysis.cc compiled_model.cc length_groups.cc pipeline.cc pipeline_run.cc
          pipeline_wiring.cc probe_cache.cc probe_worker.cc python_step.cc sequence_model.cc
          sequence_table.cc state_wiring.cc
  USES aotiserve_probing aotiserve_python aotiserve_worker Boost::headers)
