find_package(GTest CONFIG REQUIRED)

add_executable(unit_tests
  config/manifest_test.cc
  config/paste_damage_test.cc
  config/triton/config_test.cc
  config/triton/repository_test.cc
  main.cc
  runtime/base/cpu_quota_test.cc
  runtime/base/memory_test.cc
  runtime/base/throttle_test.cc
  runtime/batching/audit_test.cc
  runtime/batching/batcher_test.cc
  runtime/batching/run_batch_test.cc
  runtime/batching/run_times_test.cc
  runtime/batching/schedule_property_test.cc
  runtime/batching/scheduler_test.cc
  runtime/executor/gpus_test.cc
  runtime/executor/torch_error_test.cc
  runtime/executor/worker/worker_test.cc
  runtime/lifecycle/checksums_test.cc
  runtime/lifecycle/loader_test.cc
  runtime/lifecycle/reconciler_test.cc
  runtime/lifecycle/registry_test.cc
  runtime/lifecycle/signature_change_test.cc
  runtime/package/call_spec_test.cc
  runtime/package/gpu_code_test.cc
  runtime/package/platform_test.cc
  runtime/package/reductions_test.cc
  runtime/package/wrapper_source_test.cc
  runtime/probing/merging_test.cc
  runtime/probing/warm_up_sizes_test.cc
  runtime/signature/formula_test.cc
  runtime/signature/inputs_test.cc
  runtime/signature/naming_test.cc
  runtime/signature/ties_test.cc
  runtime/signature/widen_test.cc
  runtime/tensor/compare_test.cc
  runtime/tensor/tensor_test.cc
  server/api/api_test.cc
  server/api/triton_shapes_test.cc
  server/grpc/infer_stream_test.cc
  server/grpc/open_inference_codec_test.cc)
target_link_libraries(unit_tests PRIVATE aotiserve_grpc GTest::gmock)
add_test(NAME unit_tests COMMAND unit_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
