aotiserve_library(pipeline
  SOURCES pipeline.cc pipeline_run.cc pipeline_wiring.cc
  USES aotiserve_executor aotiserve_serving)
