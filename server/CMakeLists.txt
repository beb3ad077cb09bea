# Apart from the program, so that a fuzzer can link it without torch.
aotiserve_library(codecs
  SOURCES native_codec.cc open_inference_codec.cc wire.cc
  USES aotiserve_signature aotiserve_proto utf8_range::utf8_validity)

add_executable(aotiserve
  credentials.cc endpoints.cc examine.cc log.cc main.cc native_service.cc
  open_inference_service.cc report.cc serve.cc)
target_compile_definitions(aotiserve PRIVATE AOTISERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(aotiserve PRIVATE
  aotiserve_codecs aotiserve_model absl::log_initialize CLI11::CLI11 gRPC::grpc++_reflection
  OpenSSL::SSL prometheus-cpp::pull)
