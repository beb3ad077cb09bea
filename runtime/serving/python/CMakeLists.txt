aotiserve_library(python_step
  SOURCES python_step.cc
  USES aotiserve_batching aotiserve_python aotiserve_serving)
