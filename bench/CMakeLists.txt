add_executable(load_generator http_callers.cc load_generator.cc workload.cc)
target_link_libraries(load_generator PRIVATE
  aotiserve_grpc Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json simdjson::simdjson)

add_executable(bare_server bare_server.cc)
target_link_libraries(bare_server PRIVATE aotiserve_common aotiserve_proto CLI11::CLI11)

add_executable(in_process in_process.cc)
target_link_libraries(in_process PRIVATE aotiserve_common torch::torch torch::umbrella)

add_executable(scheduling_cost scheduling_cost.cc)
target_link_libraries(scheduling_cost PRIVATE aotiserve_batching)
