#include "server/http/routes/choice.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "server/api/open_inference.h"

namespace aotiserve {
namespace {

std::vector<ServableHandle> WithoutSteps(std::vector<ServableHandle> models) {
  std::set<std::string> inner;
  for (const ServableHandle& model : models) {
    for (const StepConfig& step : model->config.Dependencies()) inner.insert(step.model);
  }
  std::erase_if(models,
                [&](const ServableHandle& one) { return inner.contains(one->config.name); });
  return models;
}

// The only model that meets the need, if `asked` is empty. Otherwise an error that lists them.
absl::StatusOr<std::string> FindTheOnlyOne(const Api& api, std::string_view asked,
                                           const Need& need) {
  std::vector<ServableHandle> fitting = api.FindAllReady();
  std::erase_if(fitting, [&](const ServableHandle& one) { return !need.is_met_by(*one); });
  std::vector<std::string> names;
  for (const ServableHandle& one : WithoutSteps(std::move(fitting))) {
    names.push_back(one->config.name);
  }
  // While one is not ready, another would answer in its place, with embeddings that do not compare.
  bool all_are_ready = true;
  for (const Registry::Listing& base : api.registry().ListBases()) {
    all_are_ready &= base.TakesRequests();
    // Only a load could tell whether it fits, and the choice must not depend on what is loaded.
    if (base.on_demand && std::ranges::count(names, base.name) == 0) names.push_back(base.name);
  }
  if (asked.empty() && names.size() == 1 && all_are_ready) return names[0];
  if (!api.IsReady() && names.size() <= (asked.empty() ? 1 : 0)) {
    return absl::UnavailableError("the server is not ready");
  }
  if (names.empty()) {
    return absl::NotFoundError(
        absl::StrCat("no model serves this route, which needs ", need.words));
  }
  if (!asked.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(asked), "; ", Choices(names)));
  }
  return Invalid("`model` is missing; ", Choices(names), ", and put ", Route::kScope,
                 "NAME before the path");
}

}  // namespace

absl::StatusOr<ServableHandle> ChooseModel(const RoutedRequest& request,
                                           std::string_view named_in_body, const Need& need) {
  const Api& api = request.api;
  std::string name(request.model.empty() ? named_in_body : request.model);
  ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(request.version));
  absl::StatusOr<ServableHandle> model = api.FindReady(name, version, request.LotOfAnInference());
  if (absl::IsNotFound(model.status()) && !version) {
    const std::optional<std::string> by_hub_id = api.registry().NameOfHubId(name);
    ASSIGN_OR_RETURN(name, by_hub_id ? *by_hub_id : FindTheOnlyOne(api, name, need));
    model = api.FindReady(name, {}, request.LotOfAnInference());
  }
  if (!model.ok() || need.is_met_by(**model)) return model;
  return Invalid(Quote(name), " cannot serve this route, which needs ", need.words);
}

std::vector<ServableHandle> FindOutermost(const Api& api) {
  return WithoutSteps(api.FindAllReady());
}

}  // namespace aotiserve
