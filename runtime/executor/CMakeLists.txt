aotiserve_library(executor
  SOURCES cpu_backend.cc cpu_quota.cc device_memory.cc load.cc printed_text.cc runner.cc
          stream_executor.cc torch_error.cc worker.cc worker_executor.cc worker_link.cc
          worker_main.cc worker_process.cc
  USES aotiserve_package absl::cleanup absl::crc32c ${CMAKE_DL_LIBS})

# Private, since torch ships old protobuf headers that must never shadow gRPC's.
target_link_libraries(aotiserve_executor PRIVATE torch::torch)
if(TORCH_HAS_CUDA)
  target_sources(aotiserve_executor PRIVATE cuda_backend.cc)
  target_compile_definitions(aotiserve_executor PRIVATE AOTISERVE_CUDA)
endif()
