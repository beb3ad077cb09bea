add_executable(load_generator load_generator.cc)
target_link_libraries(load_generator PRIVATE
  aotiserve_base aotiserve_proto CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(scheduling_cost scheduling_cost.cc)
target_link_libraries(scheduling_cost PRIVATE aotiserve_batching)
