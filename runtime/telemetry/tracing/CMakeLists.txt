add_library(tracing MODULE setup.cc spans.cc)
set_target_properties(tracing PROPERTIES PREFIX "")
target_compile_definitions(tracing PRIVATE AOTISERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tracing PRIVATE
  aotiserve_config opentelemetry-cpp::otlp_http_exporter opentelemetry-cpp::zipkin_trace_exporter)
