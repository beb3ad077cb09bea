aotiserve_library(http
  SOURCES compression.cc connection.cc http_port.cc json_writer.cc message.cc metrics_page.cc
          metrics_port.cc wire.cc
  USES aotiserve_api aotiserve_net ZLIB::ZLIB)
add_subdirectory(routes)
