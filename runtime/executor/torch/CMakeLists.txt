add_library(aotiserve_torch OBJECT cpu_backend.cc printed_text.cc runner.cc)
target_link_libraries(aotiserve_torch PUBLIC aotiserve_executor absl::crc32c torch::torch)

# torch_backend.so is for the torch of this build, and torch_cpu_backend.so for any build of the
# same release.
foreach(module torch_backend torch_cpu_backend)
  add_library(${module} MODULE backend.cc)
  set_target_properties(${module} PROPERTIES PREFIX "")
  target_link_libraries(${module} PRIVATE aotiserve_torch)
endforeach()
add_dependencies(torch_backend torch_cpu_backend)
target_link_libraries(torch_backend PRIVATE torch::umbrella)
# Every package names libtorch.so, which would bring all of CUDA's libraries. This takes its place.
target_link_options(torch_cpu_backend PRIVATE LINKER:-soname,libtorch.so)

if(TORCH_HAS_CUDA)
  target_sources(torch_backend PRIVATE cuda_backend.cc cuda_executor.cc cuda_graph.cc cuda_stream.cc)
  target_compile_definitions(torch_backend PRIVATE AOTISERVE_CUDA)
  target_link_libraries(torch_backend PRIVATE torch::cuda)
endif()
