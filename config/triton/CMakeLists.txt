aotiserve_library(triton
  SOURCES agents.cc config.cc repository.cc
  USES aotiserve_config aotiserve_proto)
