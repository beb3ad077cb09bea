#include "server/grpc/open_inference_service.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

#include "inference/open_inference.grpc.pb.h"
#include "server/api/descriptions.h"
#include "server/api/open_inference.h"
#include "server/grpc/open_inference_codec.h"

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

absl::Status Fill(google::protobuf::Message& message, const std::string& description) {
  return google::protobuf::json::JsonStringToMessage(description, &message,
                                                     {.ignore_unknown_fields = true});
}

class OpenInferenceService final : public Base {
 public:
  explicit OpenInferenceService(Api& api) : api_(api) {}

  Reactor* ServerLive(Context* context, const Bytes* in, Bytes* out) override {
    return AnswerAnyone<inference::ServerLiveRequest, inference::ServerLiveResponse>(
        context, in, out, api_, [&](const auto& /*request*/, auto& response) {
          response.set_live(api_.IsLive());
          return absl::OkStatus();
        });
  }

  Reactor* ServerReady(Context* context, const Bytes* in, Bytes* out) override {
    return AnswerAnyone<inference::ServerReadyRequest, inference::ServerReadyResponse>(
        context, in, out, api_, [&](const auto& /*request*/, auto& response) {
          response.set_ready(api_.IsReady());
          return absl::OkStatus();
        });
  }

  Reactor* ModelReady(Context* context, const Bytes* in, Bytes* out) override {
    return AnswerAnyone<inference::ModelReadyRequest, inference::ModelReadyResponse>(
        context, in, out, api_, [&](const auto& request, auto& response) {
          const auto version = DecodeVersion(request.version());
          response.set_ready(version.ok() && api_.CheckModel(request.name(), *version).ok());
          return absl::OkStatus();
        });
  }

  Reactor* ServerMetadata(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ServerMetadataRequest, inference::ServerMetadataResponse>(
        context, in, out, api_, [&](const auto& /*request*/, auto& response) {
          return Fill(response, ServerMetadataJson());
        });
  }

  Reactor* ModelMetadata(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ModelMetadataRequest, inference::ModelMetadataResponse>(
        context, in, out, api_, [&](const auto& request, auto& response) {
          const absl::StatusOr<ModelDescription> model = Describe(request);
          return model.ok() ? Fill(response, ModelMetadataJson(*model)) : model.status();
        });
  }

  Reactor* ModelInfer(Context* context, const Bytes* in, Bytes* out) override {
    return InferReactor<OpenInferenceCodec>::Start(*context, *in, *out, api_);
  }

  Stream* ModelStreamInfer(Context* context) override {
    absl::StatusOr<std::shared_ptr<OpenCall>> call = ClaimAndIdentify(*context, api_);
    if (!call.ok()) return Ended<Stream>(call.status());
    return StartInferStream(*context, *std::move(call), api_);
  }

  Reactor* ModelConfig(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ModelConfigRequest, inference::ModelConfigResponse>(
        context, in, out, api_, [&](const auto& request, auto& response) {
          const absl::StatusOr<ModelDescription> model = Describe(request);
          if (!model.ok()) return model.status();
          return Fill(*response.mutable_config(), ModelConfigJson(*model));
        });
  }

  Reactor* ModelStatistics(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::ModelStatisticsRequest, inference::ModelStatisticsResponse>(
        context, in, out, api_, [&](const auto& request, auto& response) -> absl::Status {
          ASSIGN_OR_RETURN(const auto version, DecodeVersion(request.version()));
          ASSIGN_OR_RETURN(const auto models, api_.GetStatistics(request.name(), version));
          return Fill(response, StatisticsJson(models));
        });
  }

  Reactor* RepositoryIndex(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<inference::RepositoryIndexRequest, inference::RepositoryIndexResponse>(
        context, in, out, api_, [&](const auto& request, auto& response) {
          const std::string models = IndexJson(api_.ListModels(request.ready()));
          return Fill(response, absl::StrCat(R"({"models":)", models, "}"));
        });
  }

  Reactor* RepositoryModelLoad(Context* context, const Bytes* in, Bytes* out) override {
    return AnswerLater<inference::RepositoryModelLoadRequest>(
        context, in, out, [&](const auto& request, Loader::Done done) {
          std::vector<std::string> parameters;
          for (const auto& [key, value] : request.parameters()) parameters.push_back(key);
          api_.LoadModel(request.model_name(), parameters, std::move(done));
        });
  }

  Reactor* RepositoryModelUnload(Context* context, const Bytes* in, Bytes* out) override {
    return AnswerLater<inference::RepositoryModelUnloadRequest>(
        context, in, out, [&](const auto& request, Loader::Done done) {
          api_.UnloadModel(request.model_name(), std::move(done));
        });
  }

 private:
  // For a call whose reply has no fields. `start` takes the request and a callback that ends it.
  template <typename Request>
  Reactor* AnswerLater(Context* context, const Bytes* in, Bytes* out, auto start) const {
    if (const absl::Status key = CheckKey(*context, api_); !key.ok()) return Ended<Reactor>(key);
    Reactor* reactor = context->DefaultReactor();
    const auto done = [reactor, out](const absl::Status& status) {
      const grpc::Slice nothing;
      *out = Bytes(&nothing, 1);
      reactor->Finish(ToGrpc(status));
    };
    Request request;
    const absl::Status parsed = Parse(*in, api_.limits(), request);
    parsed.ok() ? start(request, done) : done(parsed);
    return reactor;
  }

  template <typename Request>
  absl::StatusOr<ModelDescription> Describe(const Request& request) const {
    ASSIGN_OR_RETURN(const auto version, DecodeVersion(request.version()));
    return api_.DescribeModel(request.name(), version);
  }

  Api& api_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeOpenInferenceService(Api& api) {
  return std::make_unique<OpenInferenceService>(api);
}

}  // namespace aotiserve
