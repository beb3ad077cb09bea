add_executable(aotiserve
  endpoints.cc examine.cc main.cc native_service.cc open_inference_codec.cc
  open_inference_service.cc report.cc serve.cc)
target_compile_definitions(aotiserve PRIVATE AOTISERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(aotiserve PRIVATE
  aotiserve_model aotiserve_proto absl::log_initialize CLI11::CLI11 gRPC::grpc++_reflection
  prometheus-cpp::pull)
