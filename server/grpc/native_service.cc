#include "server/grpc/native_service.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "aotiserve/v1/inference.grpc.pb.h"
#include "config/text.h"
#include "server/grpc/rpc.h"

namespace aotiserve {
namespace {

// Clients send and get JSON as its text.
std::string_view NameForClients(DType dtype) {
  return NameOf(dtype == DType::kJson ? DType::kString : dtype);
}

absl::StatusOr<std::vector<NamedTensor>> DecodeInputs(const v1::InferRequest& request) {
  std::vector<NamedTensor> inputs;
  for (const v1::Tensor& input : request.inputs()) {
    ASSIGN_OR_RETURN(const DType dtype, ParseDType(input.dtype()),
                     WithContext(absl::StrCat("input ", Quote(input.name())), _));
    inputs.push_back({input.name(),
                      {dtype, Shape(input.shape().begin(), input.shape().end()),
                       std::as_bytes(std::span(input.data()))}});
  }
  return inputs;
}

// Walks the result's leaves and the outputs together: both are in flattened order.
class StructureEncoder {
 public:
  static void Encode(const Signature& signature, v1::Structure& to) {
    StructureEncoder(signature.outputs).Visit(signature.result, to);
  }

 private:
  explicit StructureEncoder(const TensorSpecs& outputs) : outputs_(outputs) {}

  void Visit(const Tree& tree, v1::Structure& to) {
    if (tree.kind == Tree::Kind::kTuple) to.set_kind(v1::Structure::KIND_TUPLE);
    if (tree.kind == Tree::Kind::kList) to.set_kind(v1::Structure::KIND_LIST);
    if (tree.kind == Tree::Kind::kDict) to.set_kind(v1::Structure::KIND_DICT);
    if (tree.kind == Tree::Kind::kLeaf) {
      if (output_ < outputs_.size() && outputs_[output_].leaf == leaf_) {
        to.set_kind(v1::Structure::KIND_TENSOR);
        to.set_output(outputs_[output_++].name);
      }
      ++leaf_;
    }
    for (const Tree& child : tree.children) {
      v1::Structure& encoded = *to.add_children();
      if (int64_t number = 0; child.key_is_number && absl::SimpleAtoi(child.key, &number)) {
        encoded.set_number(number);
      } else {
        encoded.set_text(child.key);
      }
      Visit(child, encoded);
    }
  }

  const TensorSpecs& outputs_;
  size_t leaf_ = 0;
  size_t output_ = 0;
};

void EncodeInterval(Interval interval, v1::Interval& to) {
  to.set_min(interval.min);
  if (interval.max != INT64_MAX) to.set_max(interval.max);
}

void EncodeSpec(const Signature& signature, const TensorSpec& spec, v1::TensorSpec& to) {
  to.set_name(spec.name);
  to.set_dtype(NameForClients(spec.dtype));
  for (const int64_t size : spec.StaticShape()) to.add_shape(size);
  for (const Formula& size : spec.shape) to.add_formulas(signature.Describe(size));
  to.set_has_default(spec.fallback.has_value());
  to.set_is_json(spec.dtype == DType::kJson);
  if (spec.range) EncodeInterval(*spec.range, *to.mutable_range());
}

void EncodeSignature(const ModelDescription& model, v1::GetSignatureResponse& response) {
  const Signature& signature = model.signature;
  response.set_model(model.config.name);
  response.set_version(model.config.version);
  response.set_has_state(signature.has_state);
  response.set_may_mix_rows(!std::ranges::all_of(model.info.packages, &PackageInfo::merges));
  response.set_max_batch_size(model.info.max_batch_size);
  for (const TensorSpec& spec : signature.inputs) {
    EncodeSpec(signature, spec, *response.add_inputs());
  }
  for (const TensorSpec& spec : signature.outputs) {
    EncodeSpec(signature, spec, *response.add_outputs());
  }
  for (const Dim& dim : signature.dims) {
    v1::Dim& encoded = *response.add_dims();
    encoded.set_name(dim.name);
    EncodeInterval(dim.Accepted(), *encoded.mutable_bounds());
  }
  StructureEncoder::Encode(signature, *response.mutable_structure());
}

v1::ListModelsResponse::Model::State EncodeState(ModelState state) {
  using Encoded = v1::ListModelsResponse::Model;
  if (state == ModelState::kLoading) return Encoded::STATE_LOADING;
  if (state == ModelState::kReady || state == ModelState::kIdle) return Encoded::STATE_READY;
  if (state == ModelState::kUnloaded) return Encoded::STATE_UNLOADED;
  return state == ModelState::kStopping ? Encoded::STATE_STOPPING : Encoded::STATE_FAILED;
}

using Rpcs = v1::Inference;
using Base = Rpcs::WithRawCallbackMethod_Infer<Rpcs::WithRawCallbackMethod_ListModels<
    Rpcs::WithRawCallbackMethod_GetSignature<Rpcs::Service>>>;

// Here 0 stands for no version.
std::optional<int64_t> NamedVersion(const auto& request) {
  return request.version() == 0 ? std::nullopt : std::optional(request.version());
}

class NativeService final : public Base {
 public:
  explicit NativeService(Api& api) : api_(api) {}

  Reactor* Infer(Context* context, const Bytes* in, Bytes* out) override {
    return InferReactor<NativeCodec>::Start(*context, *in, *out, api_);
  }

  Reactor* ListModels(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::ListModelsRequest, v1::ListModelsResponse>(
        context, in, out, api_, [&](const auto& /*request*/, auto& response) {
          for (const ModelStatus& status : api_.ListModels(/*only_ready=*/false)) {
            v1::ListModelsResponse::Model& model = *response.add_models();
            model.set_name(status.name);
            model.set_version(status.version);
            model.set_state(EncodeState(status.state));
          }
          return absl::OkStatus();
        });
  }

  Reactor* GetSignature(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::GetSignatureRequest, v1::GetSignatureResponse>(
        context, in, out, api_, [this](const auto& request, auto& response) {
          const auto model = api_.DescribeModel(request.model(), NamedVersion(request));
          if (model.ok()) EncodeSignature(*model, response);
          return model.status();
        });
  }

 private:
  Api& api_;
};

}  // namespace

InferCall NativeCodec::Decode(const Request& request) {
  return {request.model(),
          NamedVersion(request),
          DecodeInputs(request),
          {request.outputs().begin(), request.outputs().end()},
          {.priority = request.priority()},
          {request.sequence_id(), request.sequence_start(), request.sequence_end()}};
}

void NativeCodec::Encode(const Request& request, const InferReply& reply, Response& response) {
  response.set_model(request.model());
  response.set_version(reply.version);
  response.set_id(request.id());
  for (const auto& [name, tensor] : reply.outputs) {
    v1::Tensor& output = *response.add_outputs();
    output.set_name(name);
    output.set_dtype(NameForClients(tensor.dtype));
    output.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    output.set_data(tensor.chars());
  }
  if (request.with_structure()) {
    StructureEncoder::Encode(*reply.signature, *response.mutable_structure());
  }
}

std::unique_ptr<grpc::Service> MakeNativeService(Api& api) {
  return std::make_unique<NativeService>(api);
}

}  // namespace aotiserve
