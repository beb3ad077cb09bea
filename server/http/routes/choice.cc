#include "server/http/routes/choice.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "server/api/open_inference.h"

namespace aotiserve {
namespace {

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

std::vector<ServableHandle> WithoutSteps(std::vector<ServableHandle> models) {
  std::set<std::string> inner;
  for (const ServableHandle& model : models) {
    for (const StepConfig& step : model->config.Dependencies()) inner.insert(step.model);
  }
  std::erase_if(models,
                [&](const ServableHandle& one) { return inner.contains(one->config.name); });
  return models;
}

}  // namespace

absl::StatusOr<ServableHandle> ChooseModel(const RoutedRequest& request,
                                           std::string_view named_in_body, const Need& need) {
  const Api& api = request.api;
  const std::string_view name = request.model.empty() ? named_in_body : request.model;
  ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(request.version));
  absl::StatusOr<ServableHandle> model = api.FindReady(name, version);
  if (absl::IsNotFound(model.status()) && !version) model = FindByHubId(api, name);
  if (model.ok() && !need.is_met_by(**model)) {
    return Invalid(Quote(name), " cannot serve this route, which needs ", need.words);
  }
  if (!absl::IsNotFound(model.status()) || version) return model;

  std::vector<ServableHandle> fitting = api.FindAllReady();
  std::erase_if(fitting, [&](const ServableHandle& one) { return !need.is_met_by(*one); });
  fitting = WithoutSteps(std::move(fitting));
  std::vector<std::string> names;
  names.reserve(fitting.size());
  for (const ServableHandle& one : fitting) names.push_back(one->config.name);
  // While one is not ready, another would answer in its place, with embeddings that do not compare.
  const bool all_are_ready =
      api.ListModels(/*only_ready=*/true).size() == api.ListModels(/*only_ready=*/false).size();
  if (name.empty() && names.size() == 1 && all_are_ready) return fitting[0];
  if (!api.IsReady() && names.size() <= (name.empty() ? 1 : 0)) {
    return absl::UnavailableError("the server is not ready");
  }
  if (names.empty()) {
    return absl::NotFoundError(
        absl::StrCat("no model serves this route, which needs ", need.words));
  }
  if (!name.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(name), "; ", Choices(names)));
  }
  return Invalid("`model` is missing; ", Choices(names), ", and put ", Route::kScope,
                 "NAME before the path");
}

std::vector<ServableHandle> FindOutermost(const Api& api) {
  return WithoutSteps(api.FindAllReady());
}

}  // namespace aotiserve
