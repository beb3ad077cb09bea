aotiserve_library(grpc
  SOURCES credentials.cc infer_stream.cc native_service.cc open_inference_codec.cc
          open_inference_service.cc ports.cc wire.cc
  USES aotiserve_api aotiserve_triton gRPC::grpc++_reflection OpenSSL::SSL utf8_range::utf8_validity)
