aotiserve_library(batching
  SOURCES audit.cc batch_plan.cc batcher.cc crash_screen.cc forecast.cc gather.cc jagged.cc job.cc
          job_queue.cc run_batch.cc run_pool.cc run_times.cc scheduler.cc turn_order.cc
  USES aotiserve_executor aotiserve_request)
