aotiserve_library(config
  SOURCES exported.cc load_order.cc manifest.cc model_entry.cc paste_damage.cc run_settings.cc
          target.cc text.cc units.cc yaml_value.cc
  USES re2::re2 yaml-cpp::yaml-cpp)

add_subdirectory(triton)
