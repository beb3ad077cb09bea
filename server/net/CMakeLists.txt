aotiserve_library(net
  SOURCES event_loop.cc listener.cc pace.cc socket.cc tls.cc
  USES aotiserve_request Boost::headers OpenSSL::SSL)
if(AOTISERVE_SANITIZE STREQUAL thread)
  target_compile_options(aotiserve_net PRIVATE -Wno-tsan)  # Asio has fences beside its locks.
endif()
