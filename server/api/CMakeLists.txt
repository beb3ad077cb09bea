aotiserve_library(api SOURCES api.cc triton_shapes.cc USES aotiserve_lifecycle)
