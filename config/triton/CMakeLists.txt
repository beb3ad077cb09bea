aotiserve_library(triton
  SOURCES agents.cc config.cc ensemble.cc repository.cc sequences.cc torchscript.cc
  USES aotiserve_config aotiserve_proto)
