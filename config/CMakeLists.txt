aotiserve_library(config
  SOURCES manifest.cc paste_damage.cc target.cc text.cc yaml_value.cc
  USES re2::re2 yaml-cpp::yaml-cpp)

add_subdirectory(triton)
