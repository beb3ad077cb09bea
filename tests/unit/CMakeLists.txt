find_package(GTest CONFIG REQUIRED)

add_executable(unit_tests
  config/exported_test.cc
  config/manifest_test.cc
  config/paste_damage_test.cc
  config/triton/config_test.cc
  config/triton/repository_test.cc
  main.cc
  runtime/base/alarm_test.cc
  runtime/base/cpu_quota_test.cc
  runtime/base/disk_cache_test.cc
  runtime/base/memory_test.cc
  runtime/base/throttle_test.cc
  runtime/batching/audit_test.cc
  runtime/batching/batcher_test.cc
  runtime/batching/crash_screen_test.cc
  runtime/batching/run_batch_test.cc
  runtime/batching/run_pool_test.cc
  runtime/batching/run_times_test.cc
  runtime/batching/schedule_property_test.cc
  runtime/batching/scheduler_test.cc
  runtime/batching/turn_order_test.cc
  runtime/executor/gpus_test.cc
  runtime/executor/staging_test.cc
  runtime/executor/threads_test.cc
  runtime/executor/torch_error_test.cc
  runtime/executor/variant_executor_test.cc
  runtime/executor/worker/worker_test.cc
  runtime/lifecycle/checksums_test.cc
  runtime/lifecycle/loader_test.cc
  runtime/lifecycle/reconciler_test.cc
  runtime/lifecycle/registry_test.cc
  runtime/lifecycle/side_by_side_test.cc
  runtime/lifecycle/waiting_room_test.cc
  runtime/lifecycle/signature_change_test.cc
  runtime/package/call_spec_test.cc
  runtime/package/data_flow_test.cc
  runtime/package/gpu_code_test.cc
  runtime/package/platform_test.cc
  runtime/package/reductions_test.cc
  runtime/package/size_condition_test.cc
  runtime/package/wrapper_source_test.cc
  runtime/probing/answer_check_test.cc
  runtime/probing/merging_test.cc
  runtime/probing/warm_up_sizes_test.cc
  runtime/request/budget_test.cc
  runtime/request/caller_test.cc
  runtime/serving/pipeline_test.cc
  runtime/serving/pipeline_wiring_test.cc
  runtime/serving/sequence_model_test.cc
  runtime/serving/sequence_table_test.cc
  runtime/signature/declared_test.cc
  runtime/signature/formula_test.cc
  runtime/signature/inputs_test.cc
  runtime/signature/naming_test.cc
  runtime/signature/ties_test.cc
  runtime/signature/widen_test.cc
  runtime/telemetry/line_writer_test.cc
  runtime/tensor/compare_test.cc
  runtime/tensor/tensor_test.cc
  runtime/tuning/search_test.cc
  server/api/api_test.cc
  server/api/shadows_test.cc
  server/api/descriptions_test.cc
  server/api/triton_shapes_test.cc
  server/grpc/call_tracker_test.cc
  server/grpc/infer_stream_test.cc
  server/http/http_port_test.cc
  server/net/listener_test.cc
  server/text_test.cc)
target_link_libraries(unit_tests PRIVATE aotiserve_grpc aotiserve_routes aotiserve_tuning GTest::gmock)
target_compile_options(unit_tests PRIVATE -O0)  # They take far longer to optimise than to run.
if(TARGET aotiserve_headers)
  target_precompile_headers(unit_tests PRIVATE ${AOTISERVE_COMMON_HEADERS} <gmock/gmock.h>)
endif()
add_test(NAME unit_tests COMMAND unit_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
