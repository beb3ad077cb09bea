#include "server/http/routes/text_routes.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "server/http/json_writer.h"
#include "server/http/routes/embeddings_body.h"
#include "server/http/routes/inference.h"
#include "server/http/routes/rerank_body.h"

namespace aotiserve {
namespace {

using Fits = bool (*)(const Signature&);

HttpResponse Refuse(const absl::Status& why) {
  return OpenAiError(HttpStatusOf(why), why.message());
}

std::vector<std::string> NamesThatFit(const Api& api, Fits fits) {
  std::vector<std::string> names;
  for (const ServableHandle& model : api.FindAllReady()) {
    if (fits(model->servable->signature())) names.push_back(model->config.name);
  }
  return names;
}

std::string_view HubIdOf(const LoadedModel& model) {
  const auto* pipeline = model.config.As<PipelineConfig>();
  return pipeline != nullptr ? pipeline->hub_id : std::string_view();
}

// The model with that `hub_id`, or else one called NAME that does not say whose it is.
absl::StatusOr<ServableHandle> FindByHubId(const Api& api, std::string_view id) {
  for (const ServableHandle& model : api.FindAllReady()) {
    if (!id.empty() && absl::EqualsIgnoreCase(HubIdOf(*model), id)) return model;
  }
  absl::StatusOr<ServableHandle> named = api.FindReady(id.substr(id.rfind('/') + 1), {});
  return named.ok() && !HubIdOf(**named).empty() ? absl::NotFoundError("") : named;
}

// No name stands for the only model that fits.
absl::StatusOr<ServableHandle> Choose(const Api& api, std::string_view name, Fits fits,
                                      std::string_view needs) {
  absl::StatusOr<ServableHandle> model = api.FindReady(name, {});
  if (absl::IsNotFound(model.status())) model = FindByHubId(api, name);
  if (model.ok() && !fits((*model)->servable->signature())) {
    return Invalid(Quote(name), " cannot serve this route, which needs ", needs);
  }
  if (!absl::IsNotFound(model.status())) return model;
  const std::vector<std::string> names = NamesThatFit(api, fits);
  if (names.empty()) {
    if (!api.IsReady()) return absl::UnavailableError("the server is not ready");
    return absl::NotFoundError(absl::StrCat("no model serves this route, which needs ", needs));
  }
  if (!name.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(name), "; ", Choices(names)));
  }
  // While one is not ready, another would answer in its place, with embeddings that do not compare.
  const bool all_are_ready =
      api.ListModels(/*only_ready=*/true).size() == api.ListModels(/*only_ready=*/false).size();
  if (names.size() == 1 && all_are_ready) return api.FindReady(names[0], {});
  return absl::InvalidArgumentError("`model` is missing; " + Choices(names));
}

template <typename Body>
PendingCall Infer(RoutedRequest& routed, Respond respond) {
  const Api& api = routed.api;
  HttpRequest& request = routed.http;
  auto kept =
      std::make_unique<Borrowed<Body>>("", std::move(request.id), std::move(request.traceparent));
  const absl::StatusOr<std::string> name = kept->body.Read(request, api.limits());
  const absl::StatusOr<ServableHandle> model =
      name.ok() ? Choose(api, *name, Body::Fits, Body::kNeeds) : name.status();
  if (model.ok()) kept->model = (*model)->config.name;
  InferCall call = {.model = kept->model,
                    .trace = {kept->id, kept->traceparent},
                    .decoded = model.status(),
                    .reply_expansion = kJsonBytesPerByte};
  if (model.ok()) {
    absl::Status filled = kept->body.Fill((*model)->servable->signature(), call);
    if (!filled.ok()) call.inputs = std::move(filled);
  }
  return InferAndRespond(routed, std::move(call), std::move(kept), Refuse, std::move(respond));
}

void AppendModel(std::string* json, std::string_view name) {
  absl::StrAppend(json, R"({"id":)", JsonString(name),
                  R"(,"object":"model","created":0,"owned_by":"aotiserve"})");
}

std::string_view CodeOf(int status) {
  if (status == 401) return R"("invalid_api_key")";
  if (status == 404) return R"("model_not_found")";
  return status == 429 ? R"("rate_limit_exceeded")" : "null";
}

}  // namespace

bool ServesText(const Signature& signature) {
  return EmbeddingsBody::Fits(signature) || RerankBody::Fits(signature);
}

PendingCall Embed(RoutedRequest request, Respond respond) {
  return Infer<EmbeddingsBody>(request, std::move(respond));
}

PendingCall Rerank(RoutedRequest request, Respond respond) {
  return Infer<RerankBody>(request, std::move(respond));
}

absl::StatusOr<HttpResponse> ListTextModels(RoutedRequest& request) {
  const Api& api = request.api;
  if (request.model.empty()) {
    const std::string models = absl::StrJoin(NamesThatFit(api, ServesText), ",", AppendModel);
    return HttpResponse{.body = absl::StrCat(R"({"object":"list","data":[)", models, "]}")};
  }
  const auto model = Choose(api, request.model, ServesText, "a model that embeds or reranks");
  if (!model.ok()) return Refuse(model.status());
  HttpResponse response;
  AppendModel(&response.body, (*model)->config.name);
  return response;
}

HttpResponse OpenAiError(int status, std::string_view message) {
  return {status, absl::StrCat(R"({"error":{"message":)", JsonString(message), R"(,"type":")",
                               status < 500 ? "invalid_request_error" : "server_error",
                               R"(","param":null,"code":)", CodeOf(status), "}}")};
}

}  // namespace aotiserve
