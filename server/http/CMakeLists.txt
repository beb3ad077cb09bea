aotiserve_library(http SOURCES metrics_port.cc USES aotiserve_api prometheus-cpp::pull)
