#include "server/api/descriptions.h"

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "config/triton/config.h"
#include "server/api/open_inference.h"

namespace aotiserve {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Json DescribeTensors(const TensorSpecs& specs, std::span<const Shape> shapes) {
  Json list = Json::array();
  for (size_t i = 0; i < specs.size(); ++i) {
    list.push_back(
        {{"name", specs[i].name}, {"datatype", DatatypeOf(specs[i].dtype)}, {"shape", shapes[i]}});
  }
  return list;
}

Json ConfigureTensors(const TensorSpecs& specs, std::span<const Shape> shapes, bool batched) {
  Json list = Json::array();
  for (size_t i = 0; i < specs.size(); ++i) {
    const DType dtype = specs[i].dtype;
    const Shape dims(shapes[i].begin() + (batched && !shapes[i].empty() ? 1 : 0), shapes[i].end());
    list.push_back(
        {{"name", specs[i].name},
         {"data_type", absl::StrCat("TYPE_", IsText(dtype) ? "STRING" : DatatypeOf(dtype))},
         {"dims", dims}});
    if (specs[i].fallback) list.back()["optional"] = true;
  }
  return list;
}

Json ConfigureInstances(const ServableInfo& info) {
  Json gpus = Json::array();
  for (const Device& device : info.devices) {
    if (device.kind == Device::Kind::kCuda) gpus.push_back(device.index);
  }
  return {
      {"kind", gpus.empty() ? "KIND_CPU" : "KIND_GPU"}, {"count", info.instances}, {"gpus", gpus}};
}

Json ConfigureSteps(std::span<const StepConfig> steps) {
  Json list = Json::array();
  for (const StepConfig& step : steps) {
    list.push_back({{"model_name", step.model},
                    {"model_version", step.version.value_or(-1)},
                    {"input_map", step.inputs},
                    {"output_map", step.outputs}});
  }
  return list;
}

std::string_view PlatformOf(const ModelConfig& config) {
  if (config.As<PipelineConfig>()) return kEnsemblePlatform;
  return config.As<PythonConfig>() ? "python" : kPlatform;
}

Json ToJson(const Statistics::Timing& timing) {
  return {{"count", timing.count}, {"ns", absl::ToInt64Nanoseconds(timing.total)}};
}

// perf_analyzer divides by each of the three counts.
Json WithCompute(Json json, const Statistics::Timing& timing) {
  json["compute_input"] = ToJson({timing.count});
  json["compute_infer"] = ToJson(timing);
  json["compute_output"] = ToJson({timing.count});
  return json;
}

Json ToJson(const ModelStatistics& model) {
  const Statistics& totals = model.totals;
  Json batches = Json::array();
  for (const auto& [rows, timing] : totals.runs_by_rows) {
    batches.push_back(WithCompute({{"batch_size", rows}}, timing));
  }
  const Json requests = {{"success", ToJson(totals.success)},
                         {"fail", ToJson(totals.failure)},
                         {"queue", ToJson(totals.queue)},
                         {"cache_hit", ToJson(Statistics::Timing())},
                         {"cache_miss", ToJson(Statistics::Timing())}};
  return {{"name", model.name},
          {"version", absl::StrCat(model.version)},
          {"last_inference", absl::ToUnixMillis(totals.last_run)},
          {"inference_count", totals.rows},
          {"execution_count", totals.runs},
          {"inference_stats", WithCompute(requests, totals.compute)},
          {"batch_stats", batches}};
}

}  // namespace

std::string ServerMetadataJson() {
  return Dump({{"name", "aotiserve"},
               {"version", AOTISERVE_VERSION},
               {"extensions",
                {"binary_tensor_data", "classification", "model_configuration", "model_repository",
                 "sequence", "statistics"}}});
}

std::string ModelMetadataJson(const ModelDescription& model) {
  Json versions = Json::array();
  for (const int64_t version : model.ready_versions) versions.push_back(absl::StrCat(version));
  return Dump({{"name", model.config.name},
               {"versions", versions},
               {"platform", PlatformOf(model.config)},
               {"inputs", DescribeTensors(model.signature.inputs, model.triton_input_shapes)},
               {"outputs", DescribeTensors(model.signature.outputs, model.triton_output_shapes)}});
}

std::string ModelConfigJson(const ModelDescription& model) {
  // A config's `dims` can leave the batch out only if every tensor starts with it.
  const int64_t most_rows = model.signature.LeadsWithRows() ? model.info.max_batch_size : 0;
  const Signature& signature = model.signature;
  Json config = {
      {"name", model.config.name},
      {"platform", PlatformOf(model.config)},
      {"backend", model.config.As<PythonConfig>() ? "python" : "pytorch"},
      {"max_batch_size", std::min<int64_t>(most_rows, INT32_MAX)},
      {"input", ConfigureTensors(signature.inputs, model.triton_input_shapes, most_rows > 0)},
      {"output", ConfigureTensors(signature.outputs, model.triton_output_shapes, most_rows > 0)},
      {"instance_group", Json::array({ConfigureInstances(model.info)})}};
  const BatchingConfig& batching = model.config.batching;
  const int64_t delay = absl::ToInt64Microseconds(batching.max_delay);
  if (model.config.As<PipelineConfig>()) {
    config.erase("backend");
    config.erase("instance_group");
    config["ensemble_scheduling"] = {{"step", ConfigureSteps(model.config.steps())}};
  } else if (signature.has_state) {
    const SequenceConfig& sequences = model.config.package().sequences.value();
    config["sequence_batching"] = {
        {"max_sequence_idle_microseconds", absl::ToInt64Microseconds(sequences.max_idle)},
        {"oldest",
         {{"max_candidate_sequences", sequences.max_count},
          {"max_queue_delay_microseconds", delay}}}};
  } else if (most_rows > 0) {
    config["dynamic_batching"] = {
        {"max_queue_delay_microseconds", delay},
        {"default_queue_policy", {{"max_queue_size", batching.max_queue}}}};
  }
  return Dump(config);
}

std::string StatisticsJson(std::span<const ModelStatistics> models) {
  Json list = Json::array();
  for (const ModelStatistics& model : models) list.push_back(ToJson(model));
  return Dump({{"model_stats", std::move(list)}});
}

std::string IndexJson(std::span<const ModelStatus> models) {
  Json list = Json::array();
  for (const ModelStatus& model : models) {
    const absl::Status ready = model.TakesRequests() ? absl::OkStatus() : model.CheckReady();
    const char* not_ready = model.state == ModelState::kLoading ? "LOADING" : "UNAVAILABLE";
    list.push_back({{"name", model.name},
                    {"version", absl::StrCat(model.version)},
                    {"state", ready.ok() ? "READY" : not_ready}});
    if (!ready.ok()) list.back()["reason"] = ready.message();
  }
  return Dump(list);
}

}  // namespace aotiserve
