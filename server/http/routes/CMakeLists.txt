aotiserve_library(routes
  SOURCES choice.cc embeddings_body.cc errors.cc example.cc front_page.cc handlers.cc
          instances_body.cc json_reader.cc model_routes.cc open_inference_body.cc openapi.cc
          own_body.cc plain_body.cc rerank_body.cc routes.cc text_body.cc text_routes.cc
          transcription_body.cc
  USES aotiserve_http simdjson::simdjson)
add_subdirectory(page)
