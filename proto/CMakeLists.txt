# Generated code is not ours, so it gets none of our warnings.
add_library(aotiserve_proto STATIC
  aotiserve/v1/inference.proto grpc/health/v1/health.proto grpc/reflection/v1/reflection.proto
  grpc/reflection/v1alpha/reflection.proto inference/model_config.proto inference/open_inference.proto)
target_link_libraries(aotiserve_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(aotiserve_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

protobuf_generate(TARGET aotiserve_proto LANGUAGE cpp)
protobuf_generate(TARGET aotiserve_proto LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=\$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
