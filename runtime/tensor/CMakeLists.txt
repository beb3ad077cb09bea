aotiserve_library(tensor SOURCES dtype.cc resize.cc tensor.cc USES aotiserve_config)
