# Defines torch::torch and torch::headers from an installed wheel or an unpacked libtorch, and sets
# TORCH_VERSION and TORCH_HAS_CUDA. With CUDA there is also torch::cuda.
# Torch's own TorchConfig.cmake demands a CUDA toolkit. We compile no kernels, so headers are
# enough: cudart's, and those that come with torch's wheels.
set(TORCH_ROOT "" CACHE PATH "The folder that holds torch's lib/ and include/")
set(NVIDIA_ROOT "" CACHE PATH "The folder of NVIDIA's wheels, if it is not beside TORCH_ROOT")
if(NOT EXISTS ${TORCH_ROOT}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "Set TORCH_ROOT to the folder of the torch package (site-packages/torch)")
endif()
if(NOT NVIDIA_ROOT)
  set(NVIDIA_ROOT ${TORCH_ROOT}/../nvidia)
endif()

file(READ ${TORCH_ROOT}/include/torch/headeronly/version.h version_header)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" TORCH_VERSION "${version_header}")

# Packages name libtorch.so, and CUDA's kernels register themselves: keep both though we call neither.
function(import_torch_libraries target)
  list(TRANSFORM ARGN REPLACE ".+" "${TORCH_ROOT}/lib/lib\\0.so" OUTPUT_VARIABLE libraries)
  add_library(${target} INTERFACE IMPORTED)
  target_link_libraries(${target} INTERFACE torch::headers
    "-Wl,--push-state,--no-as-needed" ${libraries} "-Wl,--pop-state")
endfunction()

add_library(torch::headers INTERFACE IMPORTED)
target_include_directories(torch::headers INTERFACE
  ${TORCH_ROOT}/include ${TORCH_ROOT}/include/torch/csrc/api/include)
import_torch_libraries(torch::torch torch_cpu c10)
import_torch_libraries(torch::umbrella torch)  # It is empty, but loads all the others.

set(TORCH_HAS_CUDA OFF)
if(AOTISERVE_CUDA AND EXISTS ${TORCH_ROOT}/lib/libtorch_cuda.so)
  set(TORCH_HAS_CUDA ON)
  # We do not name libcudart, and so use the one that torch loads, of CUDA 12 or 13.
  import_torch_libraries(torch::cuda torch_cuda c10_cuda)
  find_path(CUDART_INCLUDE_DIR cuda_runtime_api.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED)
  file(GLOB wheel_headers ${NVIDIA_ROOT}/*/include)
  target_include_directories(torch::cuda INTERFACE ${CUDART_INCLUDE_DIR} ${wheel_headers})
endif()
