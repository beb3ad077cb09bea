aotiserve_library(triton SOURCES config.cc repository.cc USES aotiserve_config aotiserve_proto)
