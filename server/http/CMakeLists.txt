aotiserve_library(http
  SOURCES exchange.cc metrics_page.cc metrics_port.cc
  USES aotiserve_api aotiserve_net ZLIB::ZLIB)
