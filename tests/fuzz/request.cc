#include <absl/log/check.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "server/grpc/native_service.h"
#include "server/grpc/open_inference_codec.h"
#include "server/grpc/wire.h"
#include "tests/fuzz/targets.h"

namespace aotiserve::fuzz {
namespace {

constexpr Limits kLimits = {.max_tensors = 6, .max_rank = 4};

// x: float32 [batch, 2*k], and ids: int8 [batch] in 0..9.
Signature MakeSignature() {
  const Formula batch = Formula::Symbol(0);
  const Formula twice_k = Formula::Symbol(1) + Formula::Symbol(1);
  const TensorSpec x = {.name = "x", .aliases = {"ARGS[0]"}, .shape = {batch, twice_k}};
  const TensorSpec ids = {
      .name = "ids", .dtype = DType::kInt8, .shape = {batch}, .range = Interval{0, 9}};
  return {.dims = {{.name = "batch"}, {.name = "k", .bounds = {1, 8}}},
          .inputs = {"input", {x, ids}},
          .outputs = {"output", {{.name = "y"}, {.name = "z"}}}};
}

template <typename Codec>
bool Decode(std::string_view bytes) {
  using Message = typename Codec::Request;
  static const Signature kSignature = MakeSignature();
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()),
                                                /*block_size=*/7);
  Message request;
  if (!CheckWire(stream, *Message::descriptor(), kLimits).ok()) return false;
  if (!request.ParseFromString(bytes)) return false;
  CHECK_LE(std::max(request.inputs_size(), request.outputs_size()), kLimits.max_tensors);
  for (const auto& input : request.inputs()) CHECK_LE(input.shape_size(), kLimits.max_rank);

  const InferCall call = Codec::Decode(request);
  if (!call.decoded.ok() || !call.inputs.ok()) return false;
  const absl::StatusOr<ValidInputs> valid = ValidateInputs(kSignature, *call.inputs);
  if (!valid.ok()) return false;
  for (size_t i = 0; i < kSignature.inputs.size(); ++i) {
    const TensorSpec& spec = kSignature.inputs[i];
    const Tensor& tensor = valid->tensors[i];
    CHECK(tensor.dtype == spec.dtype && tensor.shape == spec.ShapeAt(valid->dims));
    CHECK(ByteCount(tensor.dtype, tensor.shape) == tensor.bytes.size());
    for (size_t at = 0; spec.range && at < tensor.size(); ++at) {
      CHECK(spec.range->Contains(tensor.IntegerAt(at)));
    }
  }
  return SelectOutputs(kSignature, call.outputs).ok();
}

}  // namespace

bool Request(std::string_view bytes) {
  const bool native = Decode<NativeCodec>(bytes);
  return Decode<OpenInferenceCodec>(bytes) || native;
}

}  // namespace aotiserve::fuzz
