aotiserve_library(batching
  SOURCES batcher.cc clue.cc gather.cc job.cc job_queue.cc run_batch.cc run_times.cc scheduler.cc
  USES aotiserve_signature)
