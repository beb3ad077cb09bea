aotiserve_library(grpc
  SOURCES call_tracker.cc connection.cc frames.cc health_service.cc infer_stream.cc
          native_service.cc open_inference_codec.cc open_inference_service.cc ports.cc
          reflection.cc threads.cc wire.cc
  USES aotiserve_api aotiserve_net aotiserve_proto)
