aotiserve_library(routes
  SOURCES embeddings_body.cc example.cc handlers.cc json_reader.cc open_inference_body.cc openapi.cc
          plain_body.cc rerank_body.cc routes.cc text_body.cc text_routes.cc
  USES aotiserve_http simdjson::simdjson)
