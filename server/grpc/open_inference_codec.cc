#include "server/grpc/open_inference_codec.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/text_tensor.h"
#include "server/api/open_inference.h"

namespace aotiserve {
namespace {

using Input = inference::ModelInferRequest::InferInputTensor;

Parameter Decode(const inference::InferParameter& value) {
  if (value.has_bool_param()) return value.bool_param();
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_string_param()) return value.string_param();
  if (!value.has_int64_param()) return {};
  if (value.int64_param() < 0) return value.int64_param();
  return static_cast<uint64_t>(value.int64_param());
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
    return Invalid(*misfit, " does not fit in ", DatatypeOf(tensor.dtype));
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
    case DType::kBytes: {
      std::string bytes;
      for (const std::string& element : contents.bytes_contents()) AppendText(bytes, element);
      tensor = AdoptBytes(tensor.dtype, tensor.shape, std::move(bytes));
      return absl::OkStatus();
    }
    default:
      return Invalid(DatatypeOf(tensor.dtype),
                     " has no typed field; send it in raw_input_contents");
  }
}

// `raw` is null in a request with typed contents.
absl::StatusOr<Tensor> DecodeInput(const Input& input, const std::string* raw) {
  for (const auto& [key, value] : input.parameters()) RETURN_IF_ERROR(CheckInputParameter(key));
  ASSIGN_OR_RETURN(const DType dtype, ParseDatatype(input.datatype()));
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
  const auto& raw = request.raw_input_contents();
  if (!raw.empty() && raw.size() != request.inputs_size()) {
    return Invalid("raw_input_contents has ", raw.size(), " entries, but there are ",
                   request.inputs_size(), " inputs");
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

absl::Status DecodeOptions(const inference::ModelInferRequest& request, InferCall& call) {
  for (const auto& [key, value] : request.parameters()) {
    RETURN_IF_ERROR(ApplyRequestParameter(key, Decode(value), call));
  }
  for (const auto& output : request.outputs()) {
    call.outputs.push_back(output.name());
    for (const auto& [key, value] : output.parameters()) {
      RETURN_IF_ERROR(WithContext(absl::StrCat("output ", Quote(output.name())),
                                  ApplyOutputParameter(key, Decode(value), call)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

InferCall OpenInferenceCodec::Decode(const Request& request) {
  const auto version = DecodeVersion(request.model_version());
  if (!version.ok()) return {.decoded = version.status()};
  InferCall call{request.model_name(), *version, DecodeInputs(request)};
  call.triton_shapes = true;
  if (absl::Status status = DecodeOptions(request, call); !status.ok()) {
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
    auto& output = *response.add_outputs();
    output.set_name(name);
    output.set_datatype(DatatypeOf(tensor.dtype));
    output.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    response.add_raw_output_contents(tensor.chars());
  }
}

}  // namespace aotiserve
