aotiserve_library(request SOURCES budget.cc caller.cc USES aotiserve_signature aotiserve_telemetry)
