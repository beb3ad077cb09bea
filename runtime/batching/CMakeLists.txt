aotiserve_library(batching
  SOURCES batcher.cc gather.cc job_queue.cc run_batch.cc run_times.cc scheduler.cc
  USES aotiserve_executor aotiserve_signature aotiserve_telemetry)
