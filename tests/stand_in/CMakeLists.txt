# Builds stand_in/libcuda.so.1. Each function of CUDA's libraries that it does not define by hand
# gets a weak one that succeeds, except those that only look up a text or a version.
file(GLOB libraries
  ${NVIDIA_ROOT}/*/lib/libcudart.so.* ${NVIDIA_ROOT}/*/lib/libcublas*.so.*
  ${NVIDIA_ROOT}/*/lib/libcudnn.so.*)
list(GET libraries 0 cublas)
cmake_path(SET headers NORMALIZE ${cublas}/../../include)
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${libraries}
  OUTPUT_VARIABLE exported COMMAND_ERROR_IS_FATAL ANY)
file(READ ${headers}/cuda.h driver)
string(REGEX MATCHALL " T (__cuda|cuda|cublas|cudnn)[A-Z][A-Za-z0-9_]*" names "${exported}")
string(REGEX MATCHALL "[ (]cu[A-Z][A-Za-z0-9_]*" driver_names "${driver}")
list(APPEND names ${driver_names} nvmlDeviceGetNvLinkRemoteDeviceType
  nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlDeviceGetComputeRunningProcesses
  nvmlSystemGetCudaDriverVersion_v2)
list(TRANSFORM names REPLACE "^.*[ (]" "")
list(REMOVE_DUPLICATES names)
list(FILTER names EXCLUDE REGEX "^(cuda|cudnn|cublas)Get(Error|Status|Version|Property)")
list(TRANSFORM names REPLACE ".+" "\nint \\0() __attribute__((weak, alias(\"Succeed\")))")
file(CONFIGURE OUTPUT others.cc CONTENT
  "extern \"C\" {\nstatic int Succeed() { return 0; }${names};\n}\n")

add_library(stand_in SHARED
  device.cc driver_api.cc kernels.cc library_api.cc machine.cc runtime_api.cc
  ${CMAKE_CURRENT_BINARY_DIR}/others.cc)
set_target_properties(stand_in PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)
target_include_directories(stand_in SYSTEM PRIVATE ${CUDART_INCLUDE_DIR} ${headers})
target_link_libraries(stand_in PRIVATE aotiserve_warnings ${CMAKE_DL_LIBS})
# Python and the compilers of an export load it too.
target_compile_options(stand_in PRIVATE -fno-sanitize=all)
target_link_options(stand_in PRIVATE -fno-sanitize=all)
add_custom_command(TARGET stand_in POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 libnvidia-ml.so.1
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)
