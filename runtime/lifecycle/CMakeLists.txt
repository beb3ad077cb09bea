aotiserve_library(lifecycle
  SOURCES checksums.cc fingerprint.cc loader.cc reconciler.cc registry.cc
  USES aotiserve_serving OpenSSL::Crypto)
