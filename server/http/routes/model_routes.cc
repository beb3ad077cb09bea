#include "server/http/routes/model_routes.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "server/http/routes/inference.h"
#include "server/http/routes/instances_body.h"
#include "server/http/routes/text_routes.h"
#include "server/http/routes/transcription_body.h"

namespace aotiserve {
namespace {

constexpr const char* kMain = "/";

Need AnyModel() {
  return {kMain, [](const LoadedModel&) { return true; }, "a model"};
}

Need ModelWith(const std::string& route) {
  return {
      route, [route](const LoadedModel& model) { return model.routes.contains(route); },
      absl::StrCat("a model with ", Quote(route), " among its `routes`; /openapi.json lists them")};
}

}  // namespace

PendingCall AnswerMainRoute(RoutedRequest request, Respond respond) {
  const absl::StatusOr<ServableHandle> model = ChooseModel(request, "", AnyModel());
  if (IdleModelIn(model.status())) {
    return LoadOrRefuse(model.status(), std::move(request), std::move(respond), AnswerMainRoute);
  }
  if (model.ok()) {
    request.model = (*model)->config.name;
    if (!(*model)->routes.contains(kMain)) {
      if (Embeds(**model)) return Embed(std::move(request), std::move(respond));
      if (Reranks(**model)) return Rerank(std::move(request), std::move(respond));
    }
  }
  return ChooseAndInfer(request, OwnBody(kMain), AnyModel(), std::move(respond));
}

PendingCall AnswerOwnRoute(RoutedRequest request, Respond respond) {
  return ChooseAndInfer(request, OwnBody(request.route), ModelWith(request.route),
                        std::move(respond));
}

PendingCall PredictInstances(RoutedRequest request, Respond respond) {
  return ChooseAndInfer(request, InstancesBody(), AnyModel(), std::move(respond));
}

PendingCall Transcribe(RoutedRequest request, Respond respond) {
  return ChooseAndInfer(request, TranscriptionBody(), ModelWith(TranscriptionBody::kRoute),
                        std::move(respond));
}

Answer GiveFacts(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const ServableHandle model, ChooseModel(request, "", AnyModel()));
  nlohmann::json facts = nlohmann::json::parse(model->info.facts);
  facts.emplace("model_id", model->config.name);
  facts["version"] = AOTISERVE_VERSION;
  return HttpResponse{.body = facts.dump()};
}

}  // namespace aotiserve
