aotiserve_library(exported_model
  SOURCES exported_model.cc exporter.cc
  USES aotiserve_lifecycle aotiserve_python)
