#include "server/triton_codec.h"

#include <absl/strings/str_cat.h>

#include "runtime/signature/claims.h"
#include "server/open_inference_codec.h"

namespace aotiserve {
namespace {

void EncodeTensor(const TensorSpec& spec, bool batched, auto& to) {
  inference::DataType data_type = inference::TYPE_INVALID;
  if (inference::DataType_Parse(absl::StrCat("TYPE_", DatatypeOf(spec.dtype)), &data_type)) {
    to.set_data_type(data_type);
  }
  to.set_name(spec.name);
  const Shape shape = OuterShape(spec);
  to.mutable_dims()->Assign(shape.begin() + (batched && !shape.empty() ? 1 : 0), shape.end());
}

void EncodeTiming(const Statistics::Timing& timing, inference::StatisticDuration& to) {
  to.set_count(timing.count);
  to.set_ns(absl::ToInt64Nanoseconds(timing.total));
}

// perf_analyzer divides by each of the three counts.
void EncodeCompute(const Statistics::Timing& timing, auto& to) {
  to.mutable_compute_input()->set_count(timing.count);
  EncodeTiming(timing, *to.mutable_compute_infer());
  to.mutable_compute_output()->set_count(timing.count);
}

}  // namespace

void EncodeConfig(const Registry::Listing& listing, inference::ModelConfig& config) {
  const Plan& plan = listing.model->plan();
  const int64_t most_rows = listing.model->max_batch_size();
  config.set_name(listing.name);
  config.set_platform(kPlatform);
  config.set_backend("pytorch");
  config.set_max_batch_size(static_cast<int32_t>(std::min<int64_t>(most_rows, INT32_MAX)));
  for (const TensorSpec& spec : plan.signature.inputs) {
    EncodeTensor(spec, most_rows > 0, *config.add_input());
  }
  for (const TensorSpec& spec : plan.signature.outputs) {
    EncodeTensor(spec, most_rows > 0, *config.add_output());
  }

  inference::ModelInstanceGroup& group = *config.add_instance_group();
  group.set_count(plan.instances);
  group.set_kind(inference::ModelInstanceGroup::KIND_CPU);
  for (const Device& device : plan.devices) {
    if (device.kind != Device::Kind::kCuda) continue;
    group.set_kind(inference::ModelInstanceGroup::KIND_GPU);
    group.add_gpus(device.index);
  }
  if (most_rows == 0) return;
  inference::ModelDynamicBatching& batching = *config.mutable_dynamic_batching();
  batching.set_max_queue_delay_microseconds(absl::ToInt64Microseconds(plan.limits.max_delay));
  batching.mutable_default_queue_policy()->set_max_queue_size(plan.limits.max_queue);
}

void EncodeStatistics(const Registry::Listing& listing, inference::ModelStatistics& to) {
  const Statistics totals = listing.metrics->statistics();
  to.set_name(listing.name);
  to.set_version(absl::StrCat(listing.version));
  to.set_last_inference(absl::ToUnixMillis(totals.last_run));
  to.set_inference_count(totals.rows);
  to.set_execution_count(totals.runs);
  inference::InferStatistics& requests = *to.mutable_inference_stats();
  EncodeTiming(totals.success, *requests.mutable_success());
  EncodeTiming(totals.failure, *requests.mutable_fail());
  EncodeTiming(totals.queue, *requests.mutable_queue());
  EncodeCompute(totals.compute, requests);
  for (const auto& [rows, timing] : totals.runs_by_rows) {
    inference::InferBatchStatistics& batch = *to.add_batch_stats();
    batch.set_batch_size(rows);
    EncodeCompute(timing, batch);
  }
}

void EncodeIndex(const Registry::Listing& listing,
                 inference::RepositoryIndexResponse::ModelIndex& to) {
  const absl::Status ready = listing.CheckReady();
  const char* not_ready = listing.state == Registry::State::kLoading ? "LOADING" : "UNAVAILABLE";
  to.set_name(listing.name);
  to.set_version(absl::StrCat(listing.version));
  to.set_state(ready.ok() ? "READY" : not_ready);
  to.set_reason(ready.message());
}

}  // namespace aotiserve
