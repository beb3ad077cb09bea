aotiserve_library(executor
  SOURCES executor.cc gpu_claim.cc gpus.cc load.cc staging.cc threads.cc torch_error.cc variant_executor.cc
          warm_up.cc
  USES aotiserve_base aotiserve_package ${CMAKE_DL_LIBS})
set_property(SOURCE load.cc PROPERTY COMPILE_DEFINITIONS AOTISERVE_TORCH="${TORCH_VERSION}")

add_subdirectory(python)
add_subdirectory(torch)
add_subdirectory(worker)
