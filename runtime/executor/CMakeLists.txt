aotiserve_library(executor
  SOURCES cpu_quota.cc device_memory.cc executor.cc gpus.cc load.cc staging.cc torch_error.cc
          warm_up.cc worker.cc worker_executor.cc worker_link.cc worker_main.cc worker_process.cc
  USES aotiserve_package absl::cleanup ${CMAKE_DL_LIBS})

# Private, since torch ships old protobuf headers that must never shadow gRPC's.
target_link_libraries(aotiserve_executor PRIVATE torch::headers)

# glibc's malloc keeps a heap for each thread, and faults a large model's activations in on each run.
if(NOT AOTISERVE_SANITIZE)
  find_library(TCMALLOC tcmalloc_minimal REQUIRED)
  target_link_libraries(aotiserve_executor PRIVATE ${TCMALLOC})
  set_property(SOURCE device_memory.cc PROPERTY COMPILE_DEFINITIONS AOTISERVE_TCMALLOC)
endif()

add_subdirectory(torch)
