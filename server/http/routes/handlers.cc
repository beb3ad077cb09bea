#include "server/http/routes/handlers.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "server/api/descriptions.h"
#include "server/http/json_writer.h"
#include "server/http/routes/example.h"
#include "server/http/routes/inference.h"
#include "server/http/routes/json_reader.h"
#include "server/http/routes/open_inference_body.h"
#include "server/http/routes/plain_body.h"

namespace aotiserve {
namespace {

Answer WithBody(absl::StatusOr<std::string> json) {
  RETURN_IF_ERROR(json.status());
  return HttpResponse{.body = *std::move(json)};
}

HttpResponse YesOrNo(std::string_view key, bool yes) {
  return {yes ? 200 : 503, absl::StrCat(R"({")", key, R"(":)", yes ? "true" : "false", "}")};
}

absl::StatusOr<ServableHandle> FindModel(const RoutedRequest& request) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(request.version));
  return request.api.FindReady(request.model, version, request.LotOfAnInference());
}

absl::StatusOr<ModelDescription> FindDescription(const RoutedRequest& request) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(request.version));
  return request.api.DescribeModel(request.model, version);
}

template <typename Body>
PendingCall Infer(RoutedRequest& request, Respond respond, auto decode) {
  auto kept = std::make_unique<Borrowed<Body>>(request.model, std::move(request.http.id),
                                               std::move(request.http.traceparent));
  const auto version = DecodeVersion(request.version);
  InferCall call = {.model = kept->model,
                    .version = version.value_or(std::nullopt),
                    .trace = {kept->id, kept->traceparent},
                    .decoded = version.status(),
                    .reply_expansion = kJsonBytesPerByte};
  if (absl::Status read = decode(kept->body, call); !read.ok()) call.inputs = std::move(read);
  return InferAndRespond(request, std::move(call), std::move(kept), std::move(respond));
}

// Gives `read` each field of a body that may be empty.
absl::Status ReadFields(RoutedRequest& request,
                        absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read) {
  std::string& body = request.http.body;
  if (body.empty()) return absl::OkStatus();
  return JsonReader(request.api.limits()).ReadDocument(body, body.size(), [&](JsonValue root) {
    return JsonReader::ReadObject(root, "the body", read);
  });
}

Loader::Done WithEmptyReply(Respond respond) {
  return [respond = std::move(respond)](const absl::Status& status) mutable {
    respond(status.ok() ? HttpResponse{.body = "{}"} : ErrorResponse(status)).IgnoreError();
  };
}

}  // namespace

PendingCall InferByOpenInference(RoutedRequest request, Respond respond) {
  return Infer<OpenInferenceBody>(request, std::move(respond), [&](auto& body, InferCall& call) {
    absl::Status read = body.Decode(request.http, request.api.limits(), call);
    if (body.RepliesInBinary()) call.reply_expansion = 1;
    return read;
  });
}

PendingCall InferByPlainJson(RoutedRequest request, Respond respond) {
  const absl::StatusOr<ServableHandle> model = FindModel(request);
  if (IdleModelIn(model.status())) {
    return LoadOrRefuse(model.status(), std::move(request), std::move(respond), InferByPlainJson);
  }
  return Infer<PlainBody>(request, std::move(respond), [&](auto& body, InferCall& call) {
    if (!model.ok()) return model.status();
    return body.Decode(request.http, (*model)->servable->signature(), request.api.limits(), call);
  });
}

PendingCall LoadModel(RoutedRequest request, Respond respond) {
  std::vector<std::string> parameters;  // The first is enough to refuse them.
  const absl::Status read = ReadFields(request, [&](std::string_view key, JsonValue value) {
    if (key != "parameters") return JsonReader::Skip(value);
    return JsonReader::ReadObject(value, "`parameters`", [&](auto name, JsonValue given) {
      if (parameters.empty()) parameters.emplace_back(name);
      return JsonReader::Skip(given);
    });
  });
  Loader::Done done = WithEmptyReply(std::move(respond));
  read.ok() ? request.api.LoadModel(request.model, parameters, std::move(done)) : done(read);
  return {};
}

PendingCall UnloadModel(RoutedRequest request, Respond respond) {
  request.api.UnloadModel(request.model, WithEmptyReply(std::move(respond)));
  return {};
}

Answer DescribeServer(RoutedRequest& /*request*/) { return WithBody(ServerMetadataJson()); }

Answer TellIfLive(RoutedRequest& request) { return YesOrNo("live", request.api.IsLive()); }

Answer TellIfReady(RoutedRequest& request) {
  if (!request.model.empty()) return TellIfModelIsReady(request);
  return YesOrNo("ready", request.api.IsReady());
}

Answer TellIfModelIsReady(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(request.version));
  const absl::Status found = request.api.CheckModel(request.model, version);
  if (found.ok()) {
    return WithBody(absl::StrCat(R"({"name":)", JsonString(request.model), R"(,"ready":true})"));
  }
  // Its message lists the other models, which takes the key.
  const bool may_know = request.api.keys().Check(request.http.authorization).ok();
  return may_know ? found : absl::Status(found.code(), "it is not ready");
}

Answer ListModels(RoutedRequest& request) {
  bool only_ready = false;
  RETURN_IF_ERROR(ReadFields(request, [&](std::string_view key, JsonValue value) {
    if (key != "ready") return JsonReader::Skip(value);
    if (value.get(only_ready) == simdjson::SUCCESS) return absl::OkStatus();
    return absl::InvalidArgumentError("`ready` must be true or false");
  }));
  return WithBody(IndexJson(request.api.ListModels(only_ready)));
}

Answer DescribeModel(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const ModelDescription model, FindDescription(request));
  return WithBody(ModelMetadataJson(model));
}

Answer DescribeConfig(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const ModelDescription model, FindDescription(request));
  return WithBody(ModelConfigJson(model));
}

Answer GiveStatistics(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> version, DecodeVersion(request.version));
  ASSIGN_OR_RETURN(const auto models, request.api.GetStatistics(request.model, version));
  return WithBody(StatisticsJson(models));
}

Answer GiveExample(RoutedRequest& request) {
  ASSIGN_OR_RETURN(const ServableHandle model, FindModel(request));
  return WithBody(ExampleBody(model->servable->signature()));
}

}  // namespace aotiserve
