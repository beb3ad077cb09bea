#include "server/http/routes/openapi.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "server/api/open_inference.h"
#include "server/http/routes/text_routes.h"

namespace aotiserve {
namespace {

using Json = nlohmann::ordered_json;

// The part that is the same for every model.
constexpr std::string_view kSkeleton = R"({
  "openapi": "3.1.0",
  "info": {"title": "aotiserve"},
  "paths": {},
  "components": {"schemas": {
    "Error": {"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}},
    "OpenAiError": {"type": "object", "required": ["error"], "properties": {"error": {
      "type": "object", "properties": {"message": {"type": "string"}, "type": {"type": "string"}}}}},
    "Float": {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]},
    "InferResponse": {"type": "object", "required": ["model_name", "outputs"], "properties": {
      "model_name": {"type": "string"},
      "model_version": {"type": "string"},
      "id": {"type": "string"},
      "outputs": {"type": "array", "items": {"type": "object", "properties": {
        "name": {"type": "string"},
        "datatype": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer"}},
        "data": {"type": "array"}}}}}}}}
})";

Json Named(std::string_view schema) {
  return {{"$ref", absl::StrCat("#/components/schemas/", schema)}};
}

Json OfType(std::string_view type) { return {{"type", type}}; }

Json ListOf(Json items) { return {{"type", "array"}, {"items", std::move(items)}}; }

Json ObjectOf(const Json& required) {
  Json names = Json::array();
  for (const auto& [name, schema] : required.items()) names.push_back(name);
  return {{"type", "object"}, {"required", names}, {"properties", required}};
}

Json Content(Json schema) { return {{"application/json", {{"schema", std::move(schema)}}}}; }

Json RequestBody(const Json& required, const Json& optional) {
  Json body = ObjectOf(required);
  body["properties"].update(optional);
  return {{"required", true}, {"content", Content(std::move(body))}};
}

void SetReply(Json& operation, Json schema) {
  operation["responses"]["200"] = {{"description", "Success"},
                                   {"content", Content(std::move(schema))}};
}

Json Operation(const Route& route, const Signature& signature) {
  Json operation = {{"summary", route.summary}};
  SetReply(operation, OfType("object"));
  operation["responses"]["default"] = {
      {"description", "Failure"},
      {"content",
       Content(Named(ErrorFormAt(route.path) == ErrorForm::kOpenAi ? "OpenAiError" : "Error"))}};
  if (route.describe != nullptr) route.describe(signature, operation);
  return operation;
}

Json ElementSchema(const TensorSpec& spec) {
  if (spec.dtype == DType::kJson) return Json::object();
  if (IsFloat(spec.dtype)) return Named("Float");
  if (!IsInteger(spec.dtype)) return OfType(IsText(spec.dtype) ? "string" : "boolean");
  Json schema = OfType("integer");
  if (spec.range) schema.update({{"minimum", spec.range->min}, {"maximum", spec.range->max}});
  return schema;
}

Json TensorSchema(const Signature& signature, const TensorSpec& spec) {
  Json schema = ElementSchema(spec);
  const Shape shape = spec.StaticShape();
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    schema = ListOf(std::move(schema));
    if (*size >= 0) schema.update({{"minItems", *size}, {"maxItems", *size}});
  }
  schema["description"] = absl::StrCat(NameOf(spec.dtype), signature.DescribeShape(spec));
  return schema;
}

Json ResultSchema(const Signature& signature, const Tree& tree, size_t& leaf) {
  if (tree.kind == Tree::Kind::kLeaf) {
    const auto spec = std::ranges::find(signature.outputs, leaf++, &TensorSpec::leaf);
    return spec != signature.outputs.end() ? TensorSchema(signature, *spec) : OfType("null");
  }
  const bool is_dict = tree.kind == Tree::Kind::kDict;
  Json children = is_dict ? Json::object() : Json::array();
  for (const Tree& child : tree.children) {
    (is_dict ? children[child.key] : children.emplace_back()) =
        ResultSchema(signature, child, leaf);
  }
  if (is_dict) return ObjectOf(children);
  return children.empty() ? OfType("array") : Json{{"type", "array"}, {"prefixItems", children}};
}

}  // namespace

void DescribeCall(const Signature& signature, Json& operation) {
  size_t leaf = 0;
  SetReply(operation, ResultSchema(signature, signature.result, leaf));
  Json inputs = Json::object();
  Json optional = Json::object();
  for (const TensorSpec& spec : signature.inputs) {
    (spec.fallback ? optional : inputs)[spec.name] = TensorSchema(signature, spec);
  }
  operation["requestBody"] = RequestBody(inputs, optional);
  const auto add = [&](std::string_view name, Json schema) {
    operation["parameters"].push_back(
        {{"name", name}, {"in", "query"}, {"schema", std::move(schema)}});
  };
  add("output", ListOf(OfType("string")));
  add("id", OfType("string"));
  for (const char* name : {"classification", "priority", "timeout"}) add(name, OfType("integer"));
  if (!signature.has_state) return;
  add("sequence_id", OfType("string"));
  operation["parameters"].back()["required"] = true;
  for (const char* name : {"sequence_start", "sequence_end"}) add(name, OfType("boolean"));
}

void DescribeInfer(const Signature& signature, Json& operation) {
  Json inputs = Json::array();
  for (const TensorSpec& spec : signature.inputs) {
    inputs.push_back(ObjectOf({{"name", {{"const", spec.name}}},
                               {"datatype", {{"const", DatatypeOf(spec.dtype)}}},
                               {"shape", ListOf(OfType("integer"))},
                               {"data", OfType("array")}}));
  }
  SetReply(operation, Named("InferResponse"));
  operation["requestBody"] =
      RequestBody({{"inputs", inputs.empty() ? OfType("array") : ListOf({{"oneOf", inputs}})}},
                  {{"id", OfType("string")},
                   {"parameters", OfType("object")},
                   {"outputs", ListOf(ObjectOf({{"name", OfType("string")}}))}});
}

void DescribeEmbed(const Signature& /*signature*/, Json& operation) {
  const Json text = OfType("string");
  const Json number = OfType("integer");
  const Json flag = OfType("boolean");
  operation["requestBody"] = RequestBody(
      {{"input", {{"anyOf", {text, ListOf(text), ListOf(number), ListOf(ListOf(number))}}}}},
      {{"model", text},
       {"encoding_format", {{"enum", {"float", "base64"}}}},
       {"dimensions", number},
       {"prompt_name", text},
       {"input_type", text},
       {"normalize", flag},
       {"truncate", flag}});
}

void DescribeRerank(const Signature& /*signature*/, Json& operation) {
  const Json text = OfType("string");
  const Json number = OfType("integer");
  const Json flag = OfType("boolean");
  operation["requestBody"] = RequestBody(
      {{"query", text}, {"documents", ListOf({{"anyOf", {text, ObjectOf({{"text", text}})}}})}},
      {{"model", text},
       {"top_n", number},
       {"return_documents", flag},
       {"raw_scores", flag},
       {"truncate", flag}});
}

void DescribeAnyJson(const Signature& /*signature*/, Json& operation) {
  operation["requestBody"] = {{"required", true}, {"content", Content(Json::object())}};
  SetReply(operation, Json::object());
}

void DescribePage(const Signature& /*signature*/, Json& operation) {
  operation["responses"]["200"]["content"] = {{"text/html", Json::object()}};
}

void DescribeList(const Signature& /*signature*/, Json& operation) {
  SetReply(operation, OfType("array"));
}

std::string OpenApiJson(std::span<const Route> routes, std::span<const ServableHandle> models) {
  Json document = Json::parse(kSkeleton);
  document["info"]["version"] = AOTISERVE_VERSION;
  for (const Route& route : routes) {
    const char* method = route.method == HttpRequest::Method::kGet ? "get" : "post";
    if (route.path.find(Route::kModel) == std::string_view::npos) {
      document["paths"][route.path][method] = Operation(route, {});
      continue;
    }
    for (const ServableHandle& model : models) {
      if (route.path.starts_with("/v1/") && !Embeds(*model) && !Reranks(*model)) continue;
      const std::string& name = model->config.name;
      const std::string path =
          absl::StrReplaceAll(route.path, {{Route::kModel, PercentEncode(name)}});
      Json& operation = document["paths"][path][method];
      operation = Operation(route, model->servable->signature());
      operation["tags"] = Json::array({name});
    }
  }
  const Route own = {.summary = "A route of this model's own.", .describe = DescribeAnyJson};
  for (const ServableHandle& model : models) {
    const std::string base = absl::StrCat(Route::kScope, PercentEncode(model->config.name));
    const auto add = [&](const std::string& path) {
      Json& operation = document["paths"][path]["post"] = Operation(own, {});
      operation["tags"] = Json::array({model->config.name});
    };
    add(base);
    for (const auto& [route, target] : model->routes) add(route == "/" ? base : base + route);
  }
  return document.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace aotiserve
