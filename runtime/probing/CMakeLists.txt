aotiserve_library(probing
  SOURCES merging.cc padding.cc probes.cc target.cc verdict.cc warm_up_planner.cc warm_up_sizes.cc
  USES aotiserve_batching)
