aotiserve_library(sequence_model
  SOURCES sequence_model.cc sequence_table.cc state_wiring.cc
  USES aotiserve_serving)
