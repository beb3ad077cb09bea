aotiserve_library(tensor SOURCES compare.cc dtype.cc resize.cc tensor.cc USES aotiserve_config)
