aotiserve_library(probing
  SOURCES answer_check.cc differences.cc merging.cc padded_runs.cc padding.cc probes.cc remedies.cc
          row_choices.cc size_limits.cc target.cc variants.cc verdict.cc warm_up_planner.cc
          warm_up_sizes.cc winning_pads.cc
  USES aotiserve_batching)
