aotiserve_library(model
  SOURCES capacity.cc file_marks.cc incidents.cc loader.cc metrics.cc model.cc padding_probes.cc
          plan.cc probe_inputs.cc probes.cc reconciler.cc registry.cc rehearsal.cc reshaping.cc
          submit.cc veto.cc warm_up_sizes.cc
  USES aotiserve_batching aotiserve_executor absl::crc32c prometheus-cpp::core)
