#include "server/open_inference_service.h"

#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "inference/open_inference.grpc.pb.h"
#include "server/infer_stream.h"
#include "server/rpc.h"
#include "server/triton_codec.h"

namespace aotiserve {
namespace {

using Rpcs = inference::GRPCInferenceService;
using Standard = Rpcs::WithRawCallbackMethod_ServerLive<
    Rpcs::WithRawCallbackMethod_ServerReady<Rpcs::WithRawCallbackMethod_ModelReady<
        Rpcs::WithRawCallbackMethod_ServerMetadata<Rpcs::WithRawCallbackMethod_ModelMetadata<
            Rpcs::WithRawCallbackMethod_ModelInfer<Rpcs::Service>>>>>>;
using Base = Rpcs::WithRawCallbackMethod_ModelStreamInfer<
    Rpcs::WithRawCallbackMethod_ModelConfig<Rpcs::WithRawCallbackMethod_ModelStatistics<
        Rpcs::WithRawCallbackMethod_RepositoryIndex<Rpcs::WithRawCallbackMethod_RepositoryModelLoad<
            Rpcs::WithRawCallbackMethod_RepositoryModelUnload<Standard>>>>>>;

// Ends a call whose reply has no fields.
Loader::Done FinishEmpty(Reactor& reactor, Bytes& out) {
  return [&reactor, &out](const absl::Status& status) {
    const grpc::Slice nothing;
    out = Bytes(&nothing, 1);
    reactor.Finish(ToGrpc(status));
  };
}

class OpenInferenceService final : public Base {
 public:
  OpenInferenceService(Registry& registry, Loader* control, const std::atomic<Health>& health)
      : registry_(registry), control_(control), health_(health) {}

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
          for (const char* name : {"model_configuration", "model_repository", "statistics"}) {
            response.add_extensions(name);
          }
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

  grpc::ServerBidiReactor<Bytes, Bytes>* ModelStreamInfer(Context* context) override {
    return StartInferStream(*context, registry_);
  }

  Reactor* ModelConfig(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ModelConfigRequest, inference::ModelConfigResponse>(
        context, in, out, registry_.limits(),
        [&](const auto& request, auto& response) -> absl::Status {
          ASSIGN_OR_RETURN(const Registry::Listing found, Find(request.name(), request.version()));
          EncodeConfig(found, *response.mutable_config());
          return absl::OkStatus();
        });
  }

  Reactor* ModelStatistics(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ModelStatisticsRequest, inference::ModelStatisticsResponse>(
        context, in, out, registry_.limits(),
        [&](const auto& request, auto& response) -> absl::Status {
          ASSIGN_OR_RETURN(const auto found, FindAll(request.name(), request.version()));
          for (const Registry::Listing& one : found) {
            EncodeStatistics(one, *response.add_model_stats());
          }
          return absl::OkStatus();
        });
  }

  Reactor* RepositoryIndex(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::RepositoryIndexRequest, inference::RepositoryIndexResponse>(
        context, in, out, registry_.limits(), [&](const auto& request, auto& response) {
          for (const Registry::Listing& one : registry_.List()) {
            if (!request.ready() || one.CheckReady().ok()) EncodeIndex(one, *response.add_models());
          }
          return absl::OkStatus();
        });
  }

  Reactor* RepositoryModelLoad(Context* context, const Bytes* in, Bytes* out) override {
    inference::RepositoryModelLoadRequest request;
    absl::Status status = ParseControl(*in, request);
    if (status.ok() && !request.parameters().empty()) {
      status = absl::InvalidArgumentError(absl::StrCat(
          "the parameter ", Quote(request.parameters().begin()->first),
          " is not supported; a load takes its files and settings from the server's own"));
    }
    Reactor* reactor = context->DefaultReactor();
    Loader::Done done = FinishEmpty(*reactor, *out);
    status.ok() ? control_->Load(request.model_name(), std::move(done)) : done(status);
    return reactor;
  }

  Reactor* RepositoryModelUnload(Context* context, const Bytes* in, Bytes* out) override {
    inference::RepositoryModelUnloadRequest request;
    const absl::Status status = ParseControl(*in, request);
    Reactor* reactor = context->DefaultReactor();
    Loader::Done done = FinishEmpty(*reactor, *out);
    status.ok() ? control_->Unload(request.model_name(), std::move(done)) : done(status);
    return reactor;
  }

 private:
  absl::Status ParseControl(const Bytes& in, auto& request) const {
    if (control_ == nullptr) {
      return absl::PermissionDeniedError(
          "clients may not load or unload models; start the server with --model-control");
    }
    RETURN_IF_ERROR(Parse(in, registry_.limits(), request));
    if (IsPrintableName(request.model_name())) return absl::OkStatus();
    return absl::NotFoundError(absl::StrCat("there is no model ", Quote(request.model_name())));
  }

  // The ready versions. An empty `name` or `version` stands for all.
  absl::StatusOr<std::vector<Registry::Listing>> FindAll(std::string_view name,
                                                         std::string_view version) const {
    if (!name.empty()) {
      RETURN_IF_ERROR(Find(name, version).status());
    }
    ASSIGN_OR_RETURN(const int64_t number, DecodeVersion(version));
    std::vector<Registry::Listing> found = registry_.List();
    std::erase_if(found, [&](const Registry::Listing& one) {
      return one.state != Registry::State::kReady || (!name.empty() && one.name != name) ||
             (number != 0 && one.version != number);
    });
    return found;
  }

  absl::StatusOr<Registry::Listing> Find(std::string_view name, std::string_view version) const {
    ASSIGN_OR_RETURN(const int64_t number, DecodeVersion(version));
    return registry_.Find(name, number);
  }

  absl::Status Describe(const inference::ModelMetadataRequest& request,
                        inference::ModelMetadataResponse& response) const {
    ASSIGN_OR_RETURN(const Registry::Listing found, Find(request.name(), request.version()));
    response.set_name(found.name);
    response.set_platform(kPlatform);
    ASSIGN_OR_RETURN(const auto versions, FindAll(request.name(), request.version()));
    for (const Registry::Listing& one : versions) response.add_versions(absl::StrCat(one.version));
    EncodeSignature(found.model->signature(), response);
    return absl::OkStatus();
  }

  Registry& registry_;
  Loader* control_;
  const std::atomic<Health>& health_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeOpenInferenceService(Registry& registry, Loader* control,
                                                        const std::atomic<Health>& health) {
  return std::make_unique<OpenInferenceService>(registry, control, health);
}

}  // namespace aotiserve
