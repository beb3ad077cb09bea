aotiserve_library(api SOURCES account.cc api.cc triton_shapes.cc USES aotiserve_lifecycle)
