#include "server/grpc/open_inference_codec.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "config/triton/config.h"

namespace aotiserve {
namespace {

using Input = inference::ModelInferRequest::InferInputTensor;
using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

static_assert(kDatatypes.size() == kDTypes.size());

// Ignoring these would give the client something other than it asked for.
absl::Status CheckParameters(const Parameters& parameters) {
  for (const auto& [key, value] : parameters) {
    if (!key.starts_with("shared_memory_") && key != "classification") continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the parameter ", Quote(key), " is not supported"));
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status Borrow(const google::protobuf::RepeatedField<T>& values, Tensor& tensor) {
  tensor.bytes = std::as_bytes(std::span(values.data(), values.size()));
  return absl::OkStatus();
}

// Small integers travel in a 32-bit field.
template <typename Narrow, typename Wide>
absl::Status CopyNarrowed(const google::protobuf::RepeatedField<Wide>& values, Tensor& tensor) {
  const auto misfit =
      std::ranges::find_if(values, [](Wide v) { return !std::in_range<Narrow>(v); });
  if (misfit != values.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat(*misfit, " does not fit in ", DatatypeOf(tensor.dtype)));
  }
  const auto narrowed = std::make_shared<std::vector<Narrow>>(values.begin(), values.end());
  tensor.bytes = std::as_bytes(std::span(*narrowed));
  tensor.owner = narrowed;
  return absl::OkStatus();
}

absl::Status DecodeContents(const inference::InferTensorContents& contents, Tensor& tensor) {
  switch (tensor.dtype) {
    case DType::kBool:
      return Borrow(contents.bool_contents(), tensor);
    case DType::kUInt8:
      return CopyNarrowed<uint8_t>(contents.uint_contents(), tensor);
    case DType::kUInt16:
      return CopyNarrowed<uint16_t>(contents.uint_contents(), tensor);
    case DType::kUInt32:
      return Borrow(contents.uint_contents(), tensor);
    case DType::kUInt64:
      return Borrow(contents.uint64_contents(), tensor);
    case DType::kInt8:
      return CopyNarrowed<int8_t>(contents.int_contents(), tensor);
    case DType::kInt16:
      return CopyNarrowed<int16_t>(contents.int_contents(), tensor);
    case DType::kInt32:
      return Borrow(contents.int_contents(), tensor);
    case DType::kInt64:
      return Borrow(contents.int64_contents(), tensor);
    case DType::kFloat32:
      return Borrow(contents.fp32_contents(), tensor);
    case DType::kFloat64:
      return Borrow(contents.fp64_contents(), tensor);
    default:
      return absl::InvalidArgumentError(absl::StrCat(
          DatatypeOf(tensor.dtype), " has no typed field; send it in raw_input_contents"));
  }
}

// `raw` is null in a request with typed contents.
absl::StatusOr<Tensor> DecodeInput(const Input& input, const std::string* raw) {
  RETURN_IF_ERROR(CheckParameters(input.parameters()));
  ASSIGN_OR_RETURN(const size_t dtype, FindDatatype(input.datatype()));
  Tensor tensor{kDTypes[dtype], Shape(input.shape().begin(), input.shape().end())};
  if (raw == nullptr) {
    RETURN_IF_ERROR(DecodeContents(input.contents(), tensor));
  } else if (input.contents().ByteSizeLong() > 0) {
    return absl::InvalidArgumentError(
        "it has typed contents, but a request is all raw or all typed");
  } else {
    tensor.bytes = std::as_bytes(std::span(*raw));
  }
  return tensor;
}

absl::StatusOr<std::vector<NamedTensor>> DecodeInputs(const inference::ModelInferRequest& request) {
  for (const auto& output : request.outputs()) {
    RETURN_IF_ERROR(WithContext(absl::StrCat("output ", Quote(output.name())),
                                CheckParameters(output.parameters())));
  }
  const auto& raw = request.raw_input_contents();
  if (!raw.empty() && raw.size() != request.inputs_size()) {
    return absl::InvalidArgumentError(absl::StrCat("raw_input_contents has ", raw.size(),
                                                   " entries, but there are ",
                                                   request.inputs_size(), " inputs"));
  }
  std::vector<NamedTensor> inputs;
  for (int i = 0; i < request.inputs_size(); ++i) {
    const Input& input = request.inputs(i);
    ASSIGN_OR_RETURN(Tensor tensor, DecodeInput(input, raw.empty() ? nullptr : &raw[i]),
                     WithContext(absl::StrCat("input ", Quote(input.name())), _));
    inputs.push_back({input.name(), std::move(tensor)});
  }
  return inputs;
}

// 0 if it is absent.
absl::StatusOr<uint64_t> DecodeCount(const Parameters& parameters, std::string_view key) {
  const auto found = parameters.find(key);
  if (found == parameters.end()) return 0;
  const inference::InferParameter& value = found->second;
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return absl::InvalidArgumentError(
      absl::StrCat("the parameter ", Quote(key), " must be an int64 or a uint64 of 0 or more"));
}

absl::Status DecodeUrgency(const Parameters& parameters, Urgency& urgency) {
  ASSIGN_OR_RETURN(urgency.priority, DecodeCount(parameters, "priority"));
  ASSIGN_OR_RETURN(const uint64_t timeout, DecodeCount(parameters, "timeout"));
  if (timeout > 0 && timeout <= INT64_MAX) urgency.timeout = absl::Microseconds(timeout);
  return absl::OkStatus();
}

// Metadata and replies describe a tensor with the same three fields.
void Describe(std::string_view name, DType dtype, const Shape& shape, auto& to) {
  to.set_name(name);
  to.set_datatype(DatatypeOf(dtype));
  to.mutable_shape()->Assign(shape.begin(), shape.end());
}

void EncodeTensor(const TensorSpec& spec, const Shape& shape, bool batched, auto& to) {
  inference::DataType data_type = inference::TYPE_INVALID;
  if (inference::DataType_Parse(absl::StrCat("TYPE_", DatatypeOf(spec.dtype)), &data_type)) {
    to.set_data_type(data_type);
  }
  to.set_name(spec.name);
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

std::string_view DatatypeOf(DType dtype) { return kDatatypes[static_cast<size_t>(dtype)].first; }

absl::StatusOr<std::optional<int64_t>> DecodeVersion(std::string_view version) {
  if (version.empty()) return std::nullopt;
  if (int64_t number = 0; absl::SimpleAtoi(version, &number) && number >= 0) return number;
  return absl::NotFoundError(absl::StrCat("there is no version ", Quote(version),
                                          "; a version is a whole number from 0 up"));
}

InferCall OpenInferenceCodec::Decode(const Request& request) {
  const auto version = DecodeVersion(request.model_version());
  if (!version.ok()) return {.decoded = version.status()};
  InferCall call{request.model_name(), *version, DecodeInputs(request)};
  call.triton_shapes = true;
  for (const auto& output : request.outputs()) call.outputs.push_back(output.name());
  if (absl::Status status = DecodeUrgency(request.parameters(), call.urgency); !status.ok()) {
    call.inputs = std::move(status);
  }
  return call;
}

void OpenInferenceCodec::Encode(const Request& request, const InferReply& reply,
                                Response& response) {
  response.set_model_name(request.model_name());
  response.set_model_version(absl::StrCat(reply.version));
  response.set_id(request.id());
  for (const auto& [name, tensor] : reply.outputs) {
    Describe(name, tensor.dtype, tensor.shape, *response.add_outputs());
    response.add_raw_output_contents(tensor.chars());
  }
}

void EncodeMetadata(const ModelDescription& model, inference::ModelMetadataResponse& response) {
  response.set_name(model.config.name);
  response.set_platform(kPlatform);
  for (const int64_t version : model.ready_versions) response.add_versions(absl::StrCat(version));
  for (size_t i = 0; const TensorSpec& spec : model.signature.inputs) {
    Describe(spec.name, spec.dtype, model.triton_input_shapes[i++], *response.add_inputs());
  }
  for (size_t i = 0; const TensorSpec& spec : model.signature.outputs) {
    Describe(spec.name, spec.dtype, model.triton_output_shapes[i++], *response.add_outputs());
  }
}

void EncodeConfig(const ModelDescription& model, inference::ModelConfig& config) {
  // A config's `dims` can leave the batch out only if every tensor starts with it.
  const int64_t most_rows = model.signature.LeadsWithRows() ? model.info.max_batch_size : 0;
  config.set_name(model.config.name);
  config.set_platform(kPlatform);
  config.set_backend("pytorch");
  config.set_max_batch_size(static_cast<int32_t>(std::min<int64_t>(most_rows, INT32_MAX)));
  for (size_t i = 0; const TensorSpec& spec : model.signature.inputs) {
    EncodeTensor(spec, model.triton_input_shapes[i++], most_rows > 0, *config.add_input());
  }
  for (size_t i = 0; const TensorSpec& spec : model.signature.outputs) {
    EncodeTensor(spec, model.triton_output_shapes[i++], most_rows > 0, *config.add_output());
  }

  inference::ModelInstanceGroup& group = *config.add_instance_group();
  group.set_count(model.info.instances);
  group.set_kind(inference::ModelInstanceGroup::KIND_CPU);
  for (const Device& device : model.info.devices) {
    if (device.kind != Device::Kind::kCuda) continue;
    group.set_kind(inference::ModelInstanceGroup::KIND_GPU);
    group.add_gpus(device.index);
  }
  if (most_rows == 0) return;
  inference::ModelDynamicBatching& batching = *config.mutable_dynamic_batching();
  batching.set_max_queue_delay_microseconds(
      absl::ToInt64Microseconds(model.config.batching.max_delay));
  batching.mutable_default_queue_policy()->set_max_queue_size(model.config.batching.max_queue);
}

void EncodeStatistics(const ModelStatistics& model, inference::ModelStatistics& to) {
  const Statistics& totals = model.totals;
  to.set_name(model.name);
  to.set_version(absl::StrCat(model.version));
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

void EncodeIndex(const ModelStatus& model, inference::RepositoryIndexResponse::ModelIndex& to) {
  const absl::Status ready = model.CheckReady();
  const char* not_ready = model.state == ModelState::kLoading ? "LOADING" : "UNAVAILABLE";
  to.set_name(model.name);
  to.set_version(absl::StrCat(model.version));
  to.set_state(ready.ok() ? "READY" : not_ready);
  to.set_reason(ready.message());
}

}  // namespace aotiserve
