#include "server/native_service.h"

#include "aotiserve/v1/inference.grpc.pb.h"
#include "server/rpc.h"

namespace aotiserve {
namespace {

using Rpcs = v1::Inference;
using Base = Rpcs::WithRawCallbackMethod_Infer<Rpcs::WithRawCallbackMethod_ListModels<
    Rpcs::WithRawCallbackMethod_GetSignature<Rpcs::Service>>>;

v1::ListModelsResponse::Model::State EncodeState(Registry::State state) {
  using Encoded = v1::ListModelsResponse::Model;
  if (state == Registry::State::kLoading) return Encoded::STATE_LOADING;
  if (state == Registry::State::kReady) return Encoded::STATE_READY;
  if (state == Registry::State::kUnloaded) return Encoded::STATE_UNLOADED;
  return state == Registry::State::kStopping ? Encoded::STATE_STOPPING : Encoded::STATE_FAILED;
}

class NativeService final : public Base {
 public:
  explicit NativeService(Registry& registry) : registry_(registry) {}

  Reactor* Infer(Context* context, const Bytes* in, Bytes* out) override {
    return new InferReactor<v1::InferRequest, v1::InferResponse>(*context, *in, *out, registry_);
  }

  Reactor* ListModels(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::ListModelsRequest, v1::ListModelsResponse>(
        context, in, out, registry_.limits(), [&](const auto& /*request*/, auto& response) {
          for (const Registry::Listing& listing : registry_.List()) {
            v1::ListModelsResponse::Model& model = *response.add_models();
            model.set_name(listing.name);
            model.set_version(listing.version);
            model.set_state(EncodeState(listing.state));
          }
          return absl::OkStatus();
        });
  }

  Reactor* GetSignature(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::GetSignatureRequest, v1::GetSignatureResponse>(
        context, in, out, registry_.limits(),
        [&](const auto& request, auto& response) -> absl::Status {
          ASSIGN_OR_RETURN(const Registry::Listing found,
                           registry_.Find(request.model(), request.version()));
          response.set_model(found.name);
          response.set_version(found.version);
          response.set_max_batch_size(found.model->max_batch_size());
          EncodeSignature(found.model->signature(), response);
          return absl::OkStatus();
        });
  }

 private:
  Registry& registry_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeNativeService(Registry& registry) {
  return std::make_unique<NativeService>(registry);
}

}  // namespace aotiserve
