#include "server/http/routes/routes.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <re2/re2.h>

#include "config/text.h"
#include "server/http/routes/front_page.h"
#include "server/http/routes/handlers.h"
#include "server/http/routes/model_routes.h"
#include "server/http/routes/openapi.h"
#include "server/http/routes/text_routes.h"
#include "server/http/wire.h"

namespace aotiserve {
namespace {

using enum HttpRequest::Method;

constexpr std::string_view kVersions = "/versions/";

template <Answer (*kAnswer)(RoutedRequest&)>
PendingCall AtOnce(RoutedRequest request, Respond respond) {
  Answer answer = kAnswer(request);
  if (!answer.ok()) {
    return LoadOrRefuse(answer.status(), std::move(request), std::move(respond), AtOnce<kAnswer>);
  }
  respond(*std::move(answer)).IgnoreError();
  return {};
}

Answer DescribeRoutes(RoutedRequest& request);

// The first that fits a path takes it. A model's name may hold slashes, as tritonclient sends
// them, so a path that ends in the name comes after those that go on.
constexpr auto kRoutes = std::to_array<Route>({
    {kPost, "/v2/models/{model}/infer", InferByOpenInference,
     "Runs the model by the Open Inference Protocol.", DescribeInfer},
    {kPost, "/v2/models/{model}/call", InferByPlainJson,
     "Runs the model on plain JSON. `output` and `classification` change the reply.", DescribeCall},
    {kPost, "/v1/embeddings", Embed, "Embeds texts, as OpenAI's API does.", DescribeEmbed},
    {kPost, "/v1/rerank", Rerank, "Orders documents by how well they answer a query.",
     DescribeRerank},
    {kPost, "/embeddings", Embed, "The same as /v1/embeddings.", DescribeEmbed},
    {kPost, "/v2/rerank", Rerank, "The same as /v1/rerank.", DescribeRerank},
    {kPost, "/v2/embed", Embed, "Embeds `texts`, as Cohere's API does.", DescribeAnyJson},
    {kPost, "/v1/audio/transcriptions", Transcribe, "Gives the words in a form's `file`."},
    {kPost, "/embed", Embed, "Embeds `inputs`, as Text Embeddings Inference does.",
     DescribeAnyJson},
    {kPost, "/similarity", Embed, "Compares `source_sentence` with `sentences`, in `inputs`.",
     DescribeAnyJson},
    {kPost, "/rerank", Rerank, "Orders `texts` by how well they answer `query`.", DescribeAnyJson},
    {kPost, "/", AnswerMainRoute, "Runs the model, in its own form.", DescribeAnyJson},
    {kPost, "/invocations", AnswerMainRoute, "The same as /.", DescribeAnyJson},
    {kGet, "/", AtOnce<GiveFrontPage>, "A page for browsers.", DescribePage, false},
    {kGet, "/v2/overview", AtOnce<GiveOverview>, "What that page shows of every model."},
    {kGet, "/info", AtOnce<GiveFacts>, "The model's id, type and limits."},
    {kGet, "/health", AtOnce<TellIfReady>, "Whether it is ready.", nullptr, false},
    {kGet, "/ping", AtOnce<TellIfReady>, "The same as /health.", nullptr, false},
    {kGet, "/v1/models", AtOnce<ListTextModels>, "The models that embed or rerank."},
    {kGet, "/v1/models/{model}", AtOnce<DescribeTextModel>, "The model, if it embeds or reranks."},
    {kGet, "/v2", AtOnce<DescribeServer>, "The server's name, version and extensions."},
    {kGet, "/v2/health/live", AtOnce<TellIfLive>, "Whether the server is alive.", nullptr, false},
    {kGet, "/v2/health/ready", AtOnce<TellIfReady>, "Whether the server is ready.", nullptr, false},
    {kGet, "/v2/models/stats", AtOnce<GiveStatistics>, "Every model's counts and times."},
    {kGet, "/v2/models/{model}/ready", AtOnce<TellIfModelIsReady>, "Whether the model is ready.",
     nullptr, false},
    {kGet, "/v2/models/{model}/example", AtOnce<GiveExample>, "A body for /call."},
    {kGet, "/v2/models/{model}/form", AtOnce<GiveForm>, "What the front page shows of it."},
    {kGet, "/v2/models/{model}/config", AtOnce<DescribeConfig>,
     "How the model is served, in Triton's terms."},
    {kGet, "/v2/models/{model}/stats", AtOnce<GiveStatistics>, "The model's counts and times."},
    {kGet, "/v2/models/{model}", AtOnce<DescribeModel>, "The model's inputs and outputs."},
    {kPost, "/v2/repository/index", AtOnce<ListModels>, "Every model and its state.", DescribeList},
    {kPost, "/v2/repository/models/{model}/load", LoadModel,
     "Loads the model, with --model-control."},
    {kPost, "/v2/repository/models/{model}/unload", UnloadModel,
     "Unloads the model, with --model-control."},
    {kGet, "/openapi.json", AtOnce<DescribeRoutes>, "This document."},
});

Answer DescribeRoutes(RoutedRequest& request) {
  return HttpResponse{.body = OpenApiJson(kRoutes, request.api.FindAllReady())};
}

// Stands for every path that the table lacks.
constexpr Route kOwnRoute = {kPost, "", AnswerOwnRoute};
// Vertex AI chooses their paths.
constexpr Route kHealthRoute = {.method = kGet, .handle = AtOnce<TellIfReady>, .needs_key = false};
constexpr Route kPredictRoute = {kPost, "", PredictInstances};

struct Match {
  const Route* route = nullptr;  // Null if there is none.
  std::string_view path;         // Without any /models/NAME before it.
  std::string_view model;
  std::string_view version;
};

// Takes "/A" off the start of `path`, and gives "A".
std::string_view TakeSegment(std::string_view& path) {
  const std::string_view segment = path.substr(1, path.find('/', 1) - 1);
  path.remove_prefix(1 + segment.size());
  return segment;
}

Match FindRouteWithModel(std::string_view path) {
  for (const Route& route : kRoutes) {
    const size_t at = route.path.find(Route::kModel);
    std::string_view model = path;
    if (at == std::string_view::npos || !absl::ConsumePrefix(&model, route.path.substr(0, at)) ||
        !absl::ConsumeSuffix(&model, route.path.substr(at + Route::kModel.size()))) {
      continue;
    }
    const size_t end = model.rfind(kVersions);
    if (end == std::string_view::npos || !path.starts_with("/v2/models/")) {
      return {&route, path, model};
    }
    return {&route, path, model.substr(0, end), model.substr(end + kVersions.size())};
  }
  return {.path = path};
}

Match FindRoute(const ServerConfig& config, const HttpRequest& request) {
  std::string_view path = request.path;
  if (request.method == kGet && !path.empty() && path == config.health_route) {
    return {&kHealthRoute, path};
  }
  if (request.method == kPost && !path.empty() && path == config.predict_route) {
    return {&kPredictRoute, "/"};
  }
  Match match;
  if (path.starts_with(Route::kScope)) {
    TakeSegment(path);
    match.model = TakeSegment(path);
    if (path.starts_with(kVersions)) {
      TakeSegment(path);
      match.version = TakeSegment(path);
    }
  }
  match.path = path.empty() ? "/" : path;
  const auto* listed = std::ranges::find(kRoutes, match.path, &Route::path);
  // The root alone has two methods.
  if (request.path == "/" && request.method == kGet) {
    listed = std::ranges::find(listed + 1, kRoutes.end(), "/", &Route::path);
  }
  if (listed != kRoutes.end() && !absl::StrContains(path, Route::kModel)) match.route = listed;
  // KServe's older protocol, which is not served, has the same prefix as OpenAI's.
  if (match.route != nullptr || !match.model.empty() || path.ends_with(":predict")) return match;
  return FindRouteWithModel(path);
}

// A model that has not loaded yet may have it.
bool MayBeOwnRoute(const Api& api, const Match& match) {
  if (!match.model.empty() && !api.FindReady(PercentDecode(match.model), {}).ok()) return true;
  const auto has_it = [&](const Registry::Listing& one) {
    return one.state == ModelState::kIdle ||
           (one.handle && one.handle->routes.contains(match.path));
  };
  return !api.IsReady() || std::ranges::any_of(api.registry().List(), has_it);
}

HttpResponse Error(const Match& match, int status, std::string_view message) {
  return ErrorResponse(match.route ? ErrorFormAt(match.path) : ErrorForm::kPlain, status, message);
}

bool IsLoopback(std::string_view authority) {
  static const LazyRE2 kLoopback = {R"((?i)(localhost|127(\.\d+){3}|\[?::1\]?)(:\d+)?)"};
  return RE2::FullMatch(authority, *kLoopback);
}

// A browser names the page that sends a POST. On a loopback port the page's own name must be a
// local one too, since anyone can point a name of theirs at 127.0.0.1.
bool IsFromForeignPage(const HttpRequest& request, bool on_loopback) {
  if (request.origin.empty()) return false;
  std::string_view page = request.origin;
  const bool is_web =
      absl::ConsumePrefix(&page, "http://") || absl::ConsumePrefix(&page, "https://");
  return !is_web || !absl::EqualsIgnoreCase(page, request.host) ||
         (on_loopback && !IsLoopback(page));
}

std::optional<HttpResponse> Refuse(const Match& match, const HttpRequest& request,
                                   bool on_loopback) {
  const Route* const route = match.route;
  if (route == nullptr) {
    return ErrorResponse(404, absl::StrCat("there is nothing at ", Quote(request.path),
                                           "; /openapi.json lists the routes"));
  }
  if (request.method != route->method) {
    const std::string_view allowed = route->method == kPost ? "POST" : "GET";
    HttpResponse refusal = Error(match, 405, absl::StrCat("only ", allowed, " is served here"));
    refusal.allowed_method = allowed;
    return refusal;
  }
  if (request.method == kGet || !IsFromForeignPage(request, on_loopback)) return std::nullopt;
  return Error(
      match, 403,
      "a web page may not post to this server, and the Origin is " + Quote(request.origin));
}

}  // namespace

HttpHandler RouteTo(Api& api) {
  return [&api, on_loopback = IsLoopback(api.config().host)](HttpRequest request, Respond respond) {
    Match match = FindRoute(api.config(), request);
    if (match.route == nullptr && request.method == kPost && MayBeOwnRoute(api, match)) {
      match.route = &kOwnRoute;
    }
    if (std::optional<HttpResponse> refusal = Refuse(match, request, on_loopback)) {
      respond(*std::move(refusal)).IgnoreError();
      return PendingCall();
    }
    RoutedRequest routed = {
        api, {}, PercentDecode(match.model), std::string(match.version), std::string(match.path)};
    routed.lot.key = std::move(request.routing_key);
    routed.http = std::move(request);  // Last, since those were views of its path.
    return match.route->handle(std::move(routed), std::move(respond));
  };
}

HttpGate IdentifyCallers(const Api& api) {
  return [&api](const RequestParser& parser, Caller& caller) -> std::optional<HttpResponse> {
    const absl::StatusOr<Caller> known =
        api.Identify(caller, [&](std::string_view name) { return parser.Header(name); });
    caller = known.value_or(caller);
    if (known.ok()) return std::nullopt;
    const HttpRequest request = parser.Head();
    const Match match = FindRoute(api.config(), request);
    if (match.route && !match.route->needs_key && request.method == kGet) return std::nullopt;
    return Error(match, 401, known.status().message());
  };
}

}  // namespace aotiserve
