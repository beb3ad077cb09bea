aotiserve_library(tuning SOURCES callers.cc search.cc USES aotiserve_compiled_model)
