aotiserve_library(net
  SOURCES event_loop.cc listener.cc socket.cc tls.cc
  USES aotiserve_telemetry Boost::headers OpenSSL::SSL)
