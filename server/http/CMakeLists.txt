aotiserve_library(http
  SOURCES compression.cc connection.cc embeddings_body.cc example.cc http_port.cc json_reader.cc
          json_writer.cc message.cc metrics_page.cc metrics_port.cc open_inference_body.cc openapi.cc
          plain_body.cc rerank_body.cc routes.cc text_body.cc text_routes.cc wire.cc
  USES aotiserve_api aotiserve_net simdjson::simdjson ZLIB::ZLIB)
