aotiserve_library(worker
  SOURCES channel.cc main.cc process.cc worker.cc
  USES aotiserve_executor aotiserve_telemetry)
