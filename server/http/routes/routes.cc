#include "server/http/routes/routes.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <re2/re2.h>

#include "config/text.h"
#include "server/api/descriptions.h"
#include "server/http/json_writer.h"
#include "server/http/routes/example.h"
#include "server/http/routes/inference.h"
#include "server/http/routes/json_reader.h"
#include "server/http/routes/open_inference_body.h"
#include "server/http/routes/openapi.h"
#include "server/http/routes/plain_body.h"
#include "server/http/routes/text_routes.h"

namespace aotiserve {
namespace {

using enum HttpRequest::Method;

// A path, with a model's name and version taken out: "/v2/models/M/infer".
struct Route {
  std::string pattern;
  std::string model;
  std::string_view version;
};

constexpr auto kMethods = std::to_array<std::pair<std::string_view, HttpRequest::Method>>({
    {"/v2/models/M/infer", kPost},
    {"/v2/models/M/call", kPost},
    {"/v2/repository/index", kPost},
    {"/v2/repository/models/M/load", kPost},
    {"/v2/repository/models/M/unload", kPost},
    {"/v2", kGet},
    {"/v2/health/live", kGet},
    {"/v2/health/ready", kGet},
    {"/v2/models/stats", kGet},
    {"/v2/models/M", kGet},
    {"/v2/models/M/config", kGet},
    {"/v2/models/M/example", kGet},
    {"/v2/models/M/ready", kGet},
    {"/v2/models/M/stats", kGet},
    {"/v1/embeddings", kPost},
    {"/v1/rerank", kPost},
    {"/v1/models", kGet},
    {"/openapi.json", kGet},
});

// It reads from the end, since tritonclient leaves the slashes in a name as they are.
Route ParseRoute(std::string_view path) {
  std::string_view rest = path;
  // KServe's older protocol, which is not served, has the same prefix as OpenAI's.
  if (!path.ends_with(":predict") && absl::ConsumePrefix(&rest, "/v1/models/")) {
    return {"/v1/models", PercentDecode(rest)};
  }
  const bool serves = absl::ConsumePrefix(&rest, "/v2/models/");
  if ((!serves && !absl::ConsumePrefix(&rest, "/v2/repository/models/")) || rest == "stats") {
    return {std::string(path)};
  }
  Route route = {absl::StrCat(path.substr(0, path.size() - rest.size()), "M")};
  for (const std::string_view action :
       {"/infer", "/call", "/ready", "/config", "/stats", "/example", "/load", "/unload"}) {
    if (!absl::ConsumeSuffix(&rest, action)) continue;
    route.pattern += action;
    break;
  }
  constexpr std::string_view kVersions = "/versions/";
  const size_t end = serves ? rest.rfind(kVersions) : std::string_view::npos;
  if (end != std::string_view::npos) route.version = rest.substr(end + kVersions.size());
  route.model = PercentDecode(rest.substr(0, end));
  return route;
}

HttpResponse Error(const Route& route, int status, std::string_view message) {
  return route.pattern.starts_with("/v1/") ? OpenAiError(status, message)
                                           : ErrorResponse(status, message);
}

bool IsLoopback(std::string_view authority) {
  static const LazyRE2 kLoopback = {R"((?i)(localhost|127(\.\d+){3}|\[?::1\]?)(:\d+)?)"};
  return RE2::FullMatch(authority, *kLoopback);
}

absl::StatusOr<HttpResponse> WithBody(absl::StatusOr<std::string> json) {
  RETURN_IF_ERROR(json.status());
  return HttpResponse{.body = *std::move(json)};
}

HttpResponse YesOrNo(std::string_view key, bool yes) {
  return {yes ? 200 : 503, absl::StrCat(R"({")", key, R"(":)", yes ? "true" : "false", "}")};
}

class Router {
 public:
  Router(Api& api, const std::string& host) : api_(api), on_loopback_(IsLoopback(host)) {}

  PendingCall operator()(HttpRequest request, Respond respond) const {
    const Route route = ParseRoute(request.path);
    if (std::optional<HttpResponse> refusal = Refuse(route, request)) {
      respond(*std::move(refusal)).IgnoreError();
    } else if (route.pattern == "/v2/models/M/infer") {
      return Infer<OpenInferenceBody>(route, std::move(request), std::move(respond));
    } else if (route.pattern == "/v2/models/M/call") {
      return Infer<PlainBody>(route, std::move(request), std::move(respond));
    } else if (route.pattern == "/v1/embeddings") {
      return Embed(api_, std::move(request), std::move(respond));
    } else if (route.pattern == "/v1/rerank") {
      return Rerank(api_, std::move(request), std::move(respond));
    } else if (route.pattern.starts_with("/v2/repository/models/")) {
      Control(route, request, std::move(respond));
    } else {
      absl::StatusOr<HttpResponse> answer = Answer(route, request);
      respond(answer.ok() ? *std::move(answer) : ErrorResponse(answer.status())).IgnoreError();
    }
    return {};
  }

 private:
  std::optional<HttpResponse> Refuse(const Route& route, const HttpRequest& request) const {
    const auto* known =
        std::ranges::find(kMethods, route.pattern, [](auto it) { return it.first; });
    if (known == kMethods.end()) {
      return ErrorResponse(404, absl::StrCat("there is nothing at ", Quote(request.path),
                                             "; /openapi.json lists the routes"));
    }
    if (request.method != known->second) {
      const std::string_view allowed = known->second == kPost ? "POST" : "GET";
      HttpResponse refusal = Error(route, 405, absl::StrCat("only ", allowed, " is served here"));
      refusal.allowed_method = allowed;
      return refusal;
    }
    if (request.method == kGet || !IsForeign(request)) return std::nullopt;
    return Error(route, 403,
                 absl::StrCat("a web page may not post to this server, and the ", "Origin is ",
                              Quote(request.origin)));
  }

  // A browser names the page that sends a POST. On a loopback port the page's own name must be a
  // local one too, since anyone can point a name of theirs at 127.0.0.1.
  bool IsForeign(const HttpRequest& request) const {
    if (request.origin.empty()) return false;
    std::string_view page = request.origin;
    const bool is_web =
        absl::ConsumePrefix(&page, "http://") || absl::ConsumePrefix(&page, "https://");
    return !is_web || !absl::EqualsIgnoreCase(page, request.host) ||
           (on_loopback_ && !IsLoopback(page));
  }

  template <typename Body>
  PendingCall Infer(const Route& route, HttpRequest request, Respond respond) const {
    auto kept = std::make_unique<Borrowed<Body>>(route.model, std::move(request.id),
                                                 std::move(request.traceparent));
    const auto version = DecodeVersion(route.version);
    InferCall call = {.model = kept->model,
                      .version = version.value_or(std::nullopt),
                      .trace = {kept->id, kept->traceparent},
                      .decoded = version.status(),
                      .account = request.account};
    if (absl::Status read = Decode(request, kept->body, call); !read.ok()) {
      call.inputs = std::move(read);
    }
    return InferAndRespond(api_, std::move(call), std::move(kept), ErrorResponse,
                           std::move(respond));
  }

  absl::Status Decode(HttpRequest& request, OpenInferenceBody& body, InferCall& call) const {
    return body.Decode(request, api_.limits(), call);
  }

  absl::Status Decode(HttpRequest& request, PlainBody& body, InferCall& call) const {
    ASSIGN_OR_RETURN(const ServableHandle model, api_.FindReady(call.model, call.version));
    return body.Decode(request, model->servable->signature(), api_.limits(), call);
  }

  // Gives `read` each field of a body that may be empty.
  absl::Status ReadFields(HttpRequest& request,
                          absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read) const {
    if (request.body.empty()) return absl::OkStatus();
    return JsonReader(api_.limits())
        .ReadDocument(request.body, request.body.size(), [&](JsonValue root) {
          return JsonReader::ReadObject(root, "the body", read);
        });
  }

  void Control(const Route& route, HttpRequest& request, Respond respond) const {
    Loader::Done done = [respond = std::move(respond)](const absl::Status& status) mutable {
      respond(status.ok() ? HttpResponse{.body = "{}"} : ErrorResponse(status)).IgnoreError();
    };
    if (route.pattern.ends_with("/unload")) return api_.UnloadModel(route.model, std::move(done));
    std::vector<std::string> parameters;  // The first is enough to refuse them.
    const absl::Status read = ReadFields(request, [&](std::string_view key, JsonValue value) {
      if (key != "parameters") return JsonReader::Skip(value);
      return JsonReader::ReadObject(value, "`parameters`", [&](auto name, JsonValue given) {
        if (parameters.empty()) parameters.emplace_back(name);
        return JsonReader::Skip(given);
      });
    });
    read.ok() ? api_.LoadModel(route.model, parameters, std::move(done)) : done(read);
  }

  absl::StatusOr<HttpResponse> Answer(const Route& route, HttpRequest& request) const {
    const std::string& path = route.pattern;
    if (path == "/v2") return WithBody(ServerMetadataJson());
    if (path == "/v2/health/live") return YesOrNo("live", api_.IsLive());
    if (path == "/v2/health/ready") return YesOrNo("ready", api_.IsReady());
    if (path == "/v2/repository/index") return WithBody(Index(request));
    if (path == "/v1/models") return ListTextModels(api_, route.model);
    if (path == "/openapi.json") return WithBody(OpenApiJson(api_.FindAllReady()));

    ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(route.version));
    if (path == "/v2/models/M" || path == "/v2/models/M/config") {
      ASSIGN_OR_RETURN(const ModelDescription model, api_.DescribeModel(route.model, version));
      return WithBody(path.ends_with("/config") ? ModelConfigJson(model)
                                                : ModelMetadataJson(model));
    }
    if (path == "/v2/models/stats" || path == "/v2/models/M/stats") {
      ASSIGN_OR_RETURN(const auto models, api_.GetStatistics(route.model, version));
      return WithBody(StatisticsJson(models));
    }
    const absl::StatusOr<ServableHandle> model = api_.FindReady(route.model, version);
    if (!model.ok()) {  // Its message lists the other models, which takes the key.
      const bool may_know = api_.keys().Check(request.authorization).ok();
      return may_know ? model.status() : absl::Status(model.status().code(), "it is not ready");
    }
    if (path.ends_with("/example")) return WithBody(ExampleBody((*model)->servable->signature()));
    return WithBody(absl::StrCat(R"({"name":)", JsonString(route.model), R"(,"ready":true})"));
  }

  absl::StatusOr<std::string> Index(HttpRequest& request) const {
    bool only_ready = false;
    RETURN_IF_ERROR(ReadFields(request, [&](std::string_view key, JsonValue value) {
      if (key != "ready") return JsonReader::Skip(value);
      if (value.get(only_ready) == simdjson::SUCCESS) return absl::OkStatus();
      return absl::InvalidArgumentError("`ready` must be true or false");
    }));
    return IndexJson(api_.ListModels(only_ready));
  }

  Api& api_;
  const bool on_loopback_;
};

}  // namespace

HttpHandler RouteTo(Api& api, const std::string& host) { return Router(api, host); }

HttpGate AskForKey(const ApiKeys& keys) {
  if (!keys.are_needed()) return nullptr;
  return [keys](const HttpRequest& request) -> std::optional<HttpResponse> {
    const Route route = ParseRoute(request.path);
    const bool is_of_health =
        route.pattern.starts_with("/v2/health/") || route.pattern == "/v2/models/M/ready";
    const absl::Status key = keys.Check(request.authorization);
    if (key.ok() || (is_of_health && request.method == kGet)) return std::nullopt;
    return Error(route, 401, key.message());
  };
}

}  // namespace aotiserve
