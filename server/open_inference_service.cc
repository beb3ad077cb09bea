#include "server/open_inference_service.h"

#include <absl/strings/str_cat.h>

#include "inference/open_inference.grpc.pb.h"
#include "server/rpc.h"

namespace aotiserve {
namespace {

using Rpcs = inference::GRPCInferenceService;
using Base = Rpcs::WithRawCallbackMethod_ServerLive<
    Rpcs::WithRawCallbackMethod_ServerReady<Rpcs::WithRawCallbackMethod_ModelReady<
        Rpcs::WithRawCallbackMethod_ServerMetadata<Rpcs::WithRawCallbackMethod_ModelMetadata<
            Rpcs::WithRawCallbackMethod_ModelInfer<Rpcs::Service>>>>>>;

class OpenInferenceService final : public Base {
 public:
  OpenInferenceService(Registry& registry, const std::atomic<Health>& health)
      : registry_(registry), health_(health) {}

  Reactor* ServerLive(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ServerLiveRequest, inference::ServerLiveResponse>(
        context, in, out, registry_.limits(), [&](const auto& /*request*/, auto& response) {
          response.set_live(health_ != Health::kLost);
          return absl::OkStatus();
        });
  }

  Reactor* ServerReady(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ServerReadyRequest, inference::ServerReadyResponse>(
        context, in, out, registry_.limits(), [&](const auto& /*request*/, auto& response) {
          response.set_ready(health_ == Health::kServing);
          return absl::OkStatus();
        });
  }

  Reactor* ModelReady(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ModelReadyRequest, inference::ModelReadyResponse>(
        context, in, out, registry_.limits(), [&](const auto& request, auto& response) {
          response.set_ready(Find(request.name(), request.version()).ok());
          return absl::OkStatus();
        });
  }

  Reactor* ServerMetadata(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ServerMetadataRequest, inference::ServerMetadataResponse>(
        context, in, out, registry_.limits(), [&](const auto& /*request*/, auto& response) {
          response.set_name("aotiserve");
          response.set_version(AOTISERVE_VERSION);
          return absl::OkStatus();
        });
  }

  Reactor* ModelMetadata(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ModelMetadataRequest, inference::ModelMetadataResponse>(
        context, in, out, registry_.limits(),
        [&](const auto& request, auto& response) { return Describe(request, response); });
  }

  Reactor* ModelInfer(Context* context, const Bytes* in, Bytes* out) override {
    return new InferReactor<inference::ModelInferRequest, inference::ModelInferResponse>(
        *context, *in, *out, registry_);
  }

 private:
  absl::StatusOr<Registry::Listing> Find(std::string_view name, std::string_view version) const {
    ASSIGN_OR_RETURN(const int64_t number, DecodeVersion(version));
    return registry_.Find(name, number);
  }

  absl::Status Describe(const inference::ModelMetadataRequest& request,
                        inference::ModelMetadataResponse& response) const {
    ASSIGN_OR_RETURN(const Registry::Listing found, Find(request.name(), request.version()));
    response.set_name(found.name);
    response.set_platform("torch_aoti");
    for (const Registry::Listing& other : registry_.List()) {
      const bool asked_for = request.version().empty() || other.version == found.version;
      if (other.name == found.name && other.state == Registry::State::kReady && asked_for) {
        response.add_versions(absl::StrCat(other.version));
      }
    }
    EncodeSignature(found.model->signature(), response);
    return absl::OkStatus();
  }

  Registry& registry_;
  const std::atomic<Health>& health_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeOpenInferenceService(Registry& registry,
                                                        const std::atomic<Health>& health) {
  return std::make_unique<OpenInferenceService>(registry, health);
}

}  // namespace aotiserve
