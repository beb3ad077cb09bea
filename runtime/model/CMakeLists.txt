aotiserve_library(model
  SOURCES capacity.cc compare.cc incidents.cc metrics.cc model.cc padding_probes.cc plan.cc
          probe_inputs.cc probes.cc registry.cc reshaping.cc veto.cc
  USES aotiserve_batching aotiserve_executor prometheus-cpp::core)
