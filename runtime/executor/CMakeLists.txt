aotiserve_library(executor
  SOURCES cpu_quota.cc device_memory.cc load.cc stream_executor.cc torch_error.cc worker.cc
          worker_executor.cc worker_link.cc worker_main.cc worker_process.cc
  USES aotiserve_package absl::cleanup ${CMAKE_DL_LIBS})

# Private, since torch ships old protobuf headers that must never shadow gRPC's.
target_link_libraries(aotiserve_executor PRIVATE torch::headers)

# glibc's malloc keeps a heap for each thread, and faults a large model's activations in on each run.
if(NOT AOTISERVE_SANITIZE)
  find_library(TCMALLOC tcmalloc_minimal REQUIRED)
  target_link_libraries(aotiserve_executor PRIVATE ${TCMALLOC})
  set_property(SOURCE device_memory.cc PROPERTY COMPILE_DEFINITIONS AOTISERVE_TCMALLOC)
endif()

add_library(torch_backend MODULE backend.cc cpu_backend.cc printed_text.cc runner.cc)
set_target_properties(torch_backend PROPERTIES PREFIX "")
target_link_libraries(torch_backend PRIVATE aotiserve_executor absl::crc32c torch::torch)

if(TORCH_HAS_CUDA)
  target_sources(torch_backend PRIVATE cuda_backend.cc)
  foreach(target aotiserve_executor torch_backend)
    target_compile_definitions(${target} PRIVATE AOTISERVE_CUDA)
    target_link_libraries(${target} PRIVATE torch::cudart)
  endforeach()
endif()
