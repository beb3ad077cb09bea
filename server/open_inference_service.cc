#include "server/open_inference_service.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "inference/open_inference.grpc.pb.h"
#include "server/open_inference_codec.h"
#include "server/rpc.h"

namespace aotiserve {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

class OpenInferenceService final : public inference::GRPCInferenceService::CallbackService {
 public:
  OpenInferenceService(Registry& registry, const std::atomic<bool>& ready)
      : registry_(registry), ready_(ready) {}

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* /*request*/,
                      inference::ServerLiveResponse* response) override {
    response->set_live(true);
    return Finish(context);
  }

  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* /*request*/,
                       inference::ServerReadyResponse* response) override {
    response->set_ready(ready_);
    return Finish(context);
  }

  Reactor* ModelReady(Context* context, const inference::ModelReadyRequest* request,
                      inference::ModelReadyResponse* response) override {
    response->set_ready(Find(request->name(), request->version()).ok());
    return Finish(context);
  }

  Reactor* ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                          inference::ServerMetadataResponse* response) override {
    response->set_name("aotiserve");
    response->set_version(AOTISERVE_VERSION);
    return Finish(context);
  }

  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    const absl::StatusOr<Registry::Listing> found = Find(request->name(), request->version());
    if (!found.ok()) return Finish(context, found.status());
    response->set_name(found->name);
    response->set_platform("torch_aoti");
    for (const Registry::Listing& other : registry_.List()) {
      const bool asked_for = request->version().empty() || other.version == found->version;
      if (other.name == found->name && other.state == Registry::State::kReady && asked_for) {
        response->add_versions(absl::StrCat(other.version));
      }
    }
    EncodeSignature(found->model->signature(), *response);
    return Finish(context);
  }

  Reactor* ModelInfer(Context* context, const inference::ModelInferRequest* request,
                      inference::ModelInferResponse* response) override {
    absl::StatusOr<InferCall> call = DecodeCall(*request);
    if (!call.ok()) return Finish(context, call.status());
    return InferReactor::Start(*context, registry_, *std::move(call), [=](const InferReply& reply) {
      EncodeReply(*request, reply, *response);
    });
  }

 private:
  absl::StatusOr<Registry::Listing> Find(std::string_view name, std::string_view version) const {
    ASSIGN_OR_RETURN(const int64_t number, DecodeVersion(version));
    return registry_.Find(name, number);
  }

  Registry& registry_;
  const std::atomic<bool>& ready_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeOpenInferenceService(Registry& registry,
                                                        const std::atomic<bool>& ready) {
  return std::make_unique<OpenInferenceService>(registry, ready);
}

}  // namespace aotiserve
