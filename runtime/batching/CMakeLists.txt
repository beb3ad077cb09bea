aotiserve_library(batching
  SOURCES audit.cc batcher.cc crash_screen.cc gather.cc jagged.cc job_queue.cc run_batch.cc
          run_pool.cc run_times.cc scheduler.cc turn_order.cc
  USES aotiserve_executor aotiserve_signature aotiserve_telemetry)
