add_library(torch_backend MODULE cpu_backend.cc printed_text.cc runner.cc)
set_target_properties(torch_backend PROPERTIES PREFIX "")
target_link_libraries(torch_backend PRIVATE aotiserve_executor absl::crc32c torch::torch)

if(TORCH_HAS_CUDA)
  target_sources(torch_backend PRIVATE cuda_backend.cc cuda_executor.cc cuda_graph.cc cuda_stream.cc)
  target_compile_definitions(torch_backend PRIVATE AOTISERVE_CUDA)
  target_link_libraries(torch_backend PRIVATE torch::cudart)
endif()
