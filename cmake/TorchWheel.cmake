# Defines torch::torch and torch::headers from an installed wheel or an unpacked libtorch, and sets
# TORCH_VERSION and TORCH_HAS_CUDA. With CUDA there is also torch::cudart.
# Torch's own TorchConfig.cmake demands a CUDA toolkit. We compile no kernels, so headers are
# enough: cudart's, and those that come with torch's wheels.
set(TORCH_ROOT "" CACHE PATH "The folder that holds torch's lib/ and include/")
if(NOT EXISTS ${TORCH_ROOT}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "Set TORCH_ROOT to the folder of the torch package (site-packages/torch)")
endif()

file(READ ${TORCH_ROOT}/include/torch/headeronly/version.h version_header)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" TORCH_VERSION "${version_header}")

set(torch_libraries torch torch_cpu c10)
set(TORCH_HAS_CUDA OFF)
if(AOTISERVE_CUDA AND EXISTS ${TORCH_ROOT}/lib/libtorch_cuda.so)
  set(TORCH_HAS_CUDA ON)
  list(APPEND torch_libraries torch_cuda c10_cuda)
endif()
list(TRANSFORM torch_libraries REPLACE ".+" "${TORCH_ROOT}/lib/lib\\0.so")

add_library(torch::headers INTERFACE IMPORTED)
target_include_directories(torch::headers INTERFACE
  ${TORCH_ROOT}/include ${TORCH_ROOT}/include/torch/csrc/api/include)

if(TORCH_HAS_CUDA)
  find_path(CUDART_INCLUDE_DIR cuda_runtime_api.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED)
  # The copy that torch loads, which has no unversioned name.
  file(GLOB cudart ${TORCH_ROOT}/../nvidia/*/lib/libcudart.so.* ${TORCH_ROOT}/lib/libcudart*.so.*)
  file(GLOB CUDA_WHEEL_INCLUDE_DIRS ${TORCH_ROOT}/../nvidia/*/include)
  add_library(torch::cudart INTERFACE IMPORTED)
  target_include_directories(torch::cudart INTERFACE ${CUDART_INCLUDE_DIR} ${CUDA_WHEEL_INCLUDE_DIRS})
  target_link_libraries(torch::cudart INTERFACE ${cudart})
endif()

# Packages name libtorch.so, and CUDA's kernels register themselves: keep both though we call neither.
add_library(torch::torch INTERFACE IMPORTED)
target_link_libraries(torch::torch INTERFACE torch::headers
  "-Wl,--push-state,--no-as-needed" ${torch_libraries} "-Wl,--pop-state")
