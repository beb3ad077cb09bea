aotiserve_library(model
  SOURCES compare.cc metrics.cc model.cc padding_probes.cc plan.cc probe_inputs.cc probes.cc
          registry.cc reshaping.cc veto.cc
  USES aotiserve_batching aotiserve_executor prometheus-cpp::core)
