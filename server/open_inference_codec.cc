#include "server/open_inference_codec.h"

#include <algorithm>
#include <array>

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/signature/claims.h"

namespace aotiserve {
namespace {

using Input = inference::ModelInferRequest::InferInputTensor;
using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// In the order of DType.
constexpr std::array<std::string_view, kDTypes.size()> kDatatypes = {
    "BOOL", "UINT8", "INT8", "INT16", "INT32", "INT64", "FP16", "BF16", "FP32", "FP64"};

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
  ASSIGN_OR_RETURN(const DType dtype, DecodeDatatype(input.datatype()));
  Tensor tensor{dtype, Shape(input.shape().begin(), input.shape().end())};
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

}  // namespace

std::string_view DatatypeOf(DType dtype) { return kDatatypes[static_cast<size_t>(dtype)]; }

absl::StatusOr<DType> DecodeDatatype(std::string_view datatype) {
  const size_t i = std::ranges::find(kDatatypes, datatype) - kDatatypes.begin();
  if (i < kDatatypes.size()) return kDTypes[i];
  const std::vector<std::string> choices(kDatatypes.begin(), kDatatypes.end());
  return absl::InvalidArgumentError(
      absl::StrCat("datatype ", Quote(datatype), " is not supported; ", Choices(choices)));
}

absl::StatusOr<int64_t> DecodeVersion(std::string_view version) {
  int64_t number = 0;
  if (version.empty() || (absl::SimpleAtoi(version, &number) && number > 0)) return number;
  return absl::NotFoundError(
      absl::StrCat("there is no version ", Quote(version), "; versions count from 1"));
}

absl::StatusOr<InferCall> DecodeCall(const inference::ModelInferRequest& request) {
  ASSIGN_OR_RETURN(const int64_t version, DecodeVersion(request.model_version()));
  InferCall call{request.model_name(), version, DecodeInputs(request)};
  call.reshapes = true;
  for (const auto& output : request.outputs()) call.outputs.push_back(output.name());
  if (absl::Status status = DecodeUrgency(request.parameters(), call.urgency); !status.ok()) {
    call.inputs = std::move(status);
  }
  return call;
}

void EncodeReply(const inference::ModelInferRequest& request, const InferReply& reply,
                 inference::ModelInferResponse& response) {
  response.set_model_name(request.model_name());
  response.set_model_version(absl::StrCat(reply.version));
  response.set_id(request.id());
  for (const auto& [name, tensor] : reply.outputs) {
    Describe(name, tensor.dtype, tensor.shape, *response.add_outputs());
    response.add_raw_output_contents(tensor.chars());
  }
}

void EncodeSignature(const Signature& signature, inference::ModelMetadataResponse& response) {
  for (const TensorSpec& spec : signature.inputs) {
    Describe(spec.name, spec.dtype, OuterShape(spec), *response.add_inputs());
  }
  for (const TensorSpec& spec : signature.outputs) {
    Describe(spec.name, spec.dtype, OuterShape(spec), *response.add_outputs());
  }
}

}  // namespace aotiserve
