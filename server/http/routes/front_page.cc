#include "server/http/routes/front_page.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "runtime/base/hash.h"
#include "server/api/open_inference.h"
#include "server/http/routes/own_body.h"

namespace aotiserve {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kHtml =
#include "page.html.inc"
    ;
constexpr std::string_view kStyle =
#include "page.css.inc"
    ;
constexpr std::string_view kScript =
#include "page.js.inc"
    ;

// In the order of ModelState.
constexpr std::array kStates = {"loading",   "ready", "idle",     "failed",
                                "too large", "down",  "stopping", "unloaded"};

std::string Allow(std::string_view source) {
  std::string digest;
  if (!absl::HexStringToBytes(Sha256Of(source), &digest)) return "'none'";
  return absl::StrCat("'sha256-", absl::Base64Escape(digest), "'");
}

HttpResponse WithJson(const Json& json) {
  return {.body = json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace)};
}

Json DescribeTensors(const Signature& signature, const TensorSpecs& specs) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) {
    list.push_back({{"name", spec.name},
                    {"dtype", NameOf(spec.dtype)},
                    {"shape", signature.DescribeShape(spec)},
                    {"rank", spec.shape.size()},
                    {"optional", spec.fallback.has_value()}});
  }
  return list;
}

Json DescribeVersion(const Registry::Listing& one) {
  const Statistics own = one.metrics->statistics();
  int64_t runs = 0;
  int64_t rows = 0;
  for (const PackageInfo& package :
       one.handle ? one.handle->info.packages : std::vector<PackageInfo>()) {
    const Statistics totals = package.metrics->statistics();
    runs += totals.runs;
    rows += totals.rows;
  }
  Json json = {{"name", one.name},
               {"version", absl::StrCat(one.version)},
               {"state", kStates.at(static_cast<size_t>(one.state))},
               {"requests", own.success.count + own.failure.count},
               {"failures", own.failure.count},
               {"seconds", absl::ToDoubleSeconds(own.success.total + own.failure.total)},
               {"runs", runs},
               {"rows", rows}};
  if (one.rollout.traffic) json["traffic"] = *one.rollout.traffic;
  if (one.rollout.shadow) json["shadow"] = *one.rollout.shadow;
  return json;
}

}  // namespace

Answer GiveFrontPage(RoutedRequest& /*request*/) {
  static const std::string kPolicy = absl::StrCat(
      "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
      "frame-ancestors 'none'; style-src ",
      Allow(kStyle), "; script-src ", Allow(kScript));
  return HttpResponse{
      .body = absl::StrReplaceAll(kHtml, {{"/*page.css*/", kStyle}, {"/*page.js*/", kScript}}),
      .content_type = "text/html; charset=utf-8",
      .content_security_policy = kPolicy};
}

Answer GiveOverview(RoutedRequest& request) {
  Json models = Json::array();
  for (const Registry::Listing& one : request.api.registry().List()) {
    models.push_back(DescribeVersion(one));
  }
  return WithJson(
      {{"version", AOTISERVE_VERSION}, {"ready", request.api.IsReady()}, {"models", models}});
}

Answer GiveForm(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(request.version));
  ASSIGN_OR_RETURN(const ServableHandle model, request.api.FindReady(request.model, version));
  const Signature& signature = model->servable->signature();
  Json json = {{"inputs", DescribeTensors(signature, signature.inputs)},
               {"outputs", DescribeTensors(signature, signature.outputs)},
               {"has_state", signature.has_state},
               {"batching", Json::array()}};
  for (const PackageInfo& package : model->info.packages) {
    json["batching"].push_back(package.batching);
  }
  if (const TensorSpec* body = FindBodyInput(model->For("/").servable->signature())) {
    json["body"] = NameOf(body->dtype);
    json["example"] = Json::parse(model->info.facts).value("example", Json::object());
  }
  return WithJson(json);
}

}  // namespace aotiserve
