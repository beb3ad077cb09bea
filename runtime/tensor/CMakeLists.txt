aotiserve_library(tensor SOURCES dtype.cc tensor.cc USES aotiserve_config)
