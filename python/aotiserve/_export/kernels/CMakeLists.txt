# The export helper compiles these on the user's machine. These targets only give them our warnings
# and clang-tidy's.
add_library(kernels_avx2 OBJECT attention.cc operators.cc product.cc)
add_library(kernels_avx512 OBJECT attention.cc product.cc)
target_compile_options(kernels_avx512 PRIVATE -mavx512f -mavx512vl)
foreach(target kernels_avx2 kernels_avx512)
  target_compile_options(${target} PRIVATE -fopenmp -mavx2 -mfma)
  target_link_libraries(${target} PRIVATE aotiserve_warnings torch::headers)
endforeach()
