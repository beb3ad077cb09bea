# Apart from the program, so that fuzzers and unit tests can link it.
aotiserve_library(codecs
  SOURCES native_codec.cc open_inference_codec.cc triton_config.cc triton_repository.cc wire.cc
  USES aotiserve_signature aotiserve_proto utf8_range::utf8_validity)

add_executable(aotiserve
  credentials.cc endpoints.cc examine.cc infer_stream.cc log.cc main.cc native_service.cc
  open_inference_service.cc report.cc serve.cc server_metrics.cc triton_codec.cc)
target_compile_definitions(aotiserve PRIVATE AOTISERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(aotiserve PRIVATE
  aotiserve_codecs aotiserve_model absl::log_initialize CLI11::CLI11 gRPC::grpc++_reflection
  OpenSSL::SSL prometheus-cpp::pull)
add_dependencies(aotiserve torch_backend)

# The installed program finds torch and the other libraries where the build did.
set_target_properties(aotiserve torch_backend PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS aotiserve torch_backend DESTINATION libexec/aotiserve)
file(CREATE_LINK ../libexec/aotiserve/aotiserve ${CMAKE_CURRENT_BINARY_DIR}/aotiserve SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/aotiserve TYPE BIN)
