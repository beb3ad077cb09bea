aotiserve_library(fuzz SOURCES frames.cc http.cc request.cc signature.cc
  USES aotiserve_grpc aotiserve_routes absl::check)

target_sources(unit_tests PRIVATE replay_test.cc)
target_link_libraries(unit_tests PRIVATE aotiserve_fuzz)

if(AOTISERVE_SANITIZE MATCHES fuzzer)
  foreach(target Request Frames Http Package Manifest)
    string(TOLOWER fuzz_${target} name)
    add_executable(${name} entry.cc)
    target_compile_definitions(${name} PRIVATE FUZZ_TARGET=${target})
    target_link_libraries(${name} PRIVATE aotiserve_fuzz)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
