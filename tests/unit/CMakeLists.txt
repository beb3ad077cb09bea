find_package(GTest CONFIG REQUIRED)

add_executable(unit_tests
  config/manifest_test.cc
  runtime/batching/batcher_test.cc
  runtime/batching/run_batch_test.cc
  runtime/batching/run_times_test.cc
  runtime/batching/schedule_property_test.cc
  runtime/batching/scheduler_test.cc
  runtime/executor/cpu_quota_test.cc
  runtime/executor/device_memory_test.cc
  runtime/executor/gpus_test.cc
  runtime/executor/torch_error_test.cc
  runtime/model/throttle_test.cc
  runtime/model/veto_test.cc
  runtime/model/warm_up_sizes_test.cc
  runtime/package/call_spec_test.cc
  runtime/package/gpu_code_test.cc
  runtime/package/platform_test.cc
  runtime/package/wrapper_source_test.cc
  runtime/signature/claims_test.cc
  runtime/signature/formula_test.cc
  runtime/signature/inputs_test.cc
  runtime/signature/widen_test.cc
  runtime/tensor/tensor_test.cc
  server/triton_config_test.cc)
target_link_libraries(unit_tests PRIVATE aotiserve_codecs aotiserve_model GTest::gmock_main)
add_test(NAME unit_tests COMMAND unit_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
