aotiserve_library(telemetry
  SOURCES fault_log.cc line_writer.cc log.cc metrics.cc receipt.cc step_metrics.cc tracer.cc
  USES aotiserve_base aotiserve_config absl::log_initialize nlohmann_json::nlohmann_json
       prometheus-cpp::core ${CMAKE_DL_LIBS})
add_subdirectory(tracing)
