#include "server/http/routes/openapi.h"

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "server/api/open_inference.h"
#include "server/http/routes/example.h"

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

Json Operation(std::string_view summary, Json reply = OfType("object")) {
  return {{"summary", summary},
          {"responses",
           {{"200", {{"description", "Success"}, {"content", Content(std::move(reply))}}},
            {"default", {{"description", "Failure"}, {"content", Content(Named("Error"))}}}}}};
}

Json ElementSchema(const TensorSpec& spec) {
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

Json DescribeCall(const Signature& signature) {
  size_t leaf = 0;
  Json call =
      Operation("Runs the model on plain JSON. `output` and `classification` change the reply.",
                ResultSchema(signature, signature.result, leaf));
  Json inputs = Json::object();
  Json optional = Json::object();
  for (const TensorSpec& spec : signature.inputs) {
    (spec.fallback ? optional : inputs)[spec.name] = TensorSchema(signature, spec);
  }
  call["requestBody"] = RequestBody(inputs, optional);
  const auto add = [&](std::string_view name, Json schema) {
    call["parameters"].push_back({{"name", name}, {"in", "query"}, {"schema", std::move(schema)}});
  };
  add("output", ListOf(OfType("string")));
  add("id", OfType("string"));
  for (const char* name : {"classification", "priority", "timeout"}) add(name, OfType("integer"));
  if (!signature.has_state) return call;
  add("sequence_id", OfType("string"));
  call["parameters"].back()["required"] = true;
  for (const char* name : {"sequence_start", "sequence_end"}) add(name, OfType("boolean"));
  return call;
}

Json DescribeInfer(const Signature& signature) {
  Json inputs = Json::array();
  for (const TensorSpec& spec : signature.inputs) {
    inputs.push_back(ObjectOf({{"name", {{"const", spec.name}}},
                               {"datatype", {{"const", DatatypeOf(spec.dtype)}}},
                               {"shape", ListOf(OfType("integer"))},
                               {"data", OfType("array")}}));
  }
  Json infer = Operation("Runs the model by the Open Inference Protocol.", Named("InferResponse"));
  infer["requestBody"] =
      RequestBody({{"inputs", inputs.empty() ? OfType("array") : ListOf({{"oneOf", inputs}})}},
                  {{"id", OfType("string")},
                   {"parameters", OfType("object")},
                   {"outputs", ListOf(ObjectOf({{"name", OfType("string")}}))}});
  return infer;
}

void DescribeTextRoutes(Json& paths) {
  const Json text = OfType("string");
  const Json number = OfType("integer");
  const Json flag = OfType("boolean");
  const auto add = [&](const char* path, const char* method, std::string_view summary) -> Json& {
    Json& operation = paths[path][method] = Operation(summary);
    operation["responses"]["default"]["content"] = Content(Named("OpenAiError"));
    return operation;
  };
  add("/v1/models", "get", "The models that embed or rerank.");
  add("/v1/embeddings", "post", "Embeds texts, as OpenAI's API does.")["requestBody"] = RequestBody(
      {{"input", {{"anyOf", {text, ListOf(text), ListOf(number), ListOf(ListOf(number))}}}}},
      {{"model", text},
       {"encoding_format", {{"enum", {"float", "base64"}}}},
       {"dimensions", number},
       {"prompt_name", text},
       {"input_type", text},
       {"normalize", flag},
       {"truncate", flag}});
  add("/v1/rerank", "post", "Orders documents by how well they answer a query.")["requestBody"] =
      RequestBody(
          {{"query", text}, {"documents", ListOf({{"anyOf", {text, ObjectOf({{"text", text}})}}})}},
          {{"model", text},
           {"top_n", number},
           {"return_documents", flag},
           {"raw_scores", flag},
           {"truncate", flag}});
}

}  // namespace

std::string OpenApiJson(std::span<const ServableHandle> models) {
  Json document = Json::parse(kSkeleton);
  document["info"]["version"] = AOTISERVE_VERSION;
  Json& paths = document["paths"];
  paths["/v2"]["get"] = Operation("The server's name, version and extensions.");
  paths["/v2/health/live"]["get"] = Operation("Whether the server is alive.");
  paths["/v2/health/ready"]["get"] = Operation("Whether the server is ready.");
  paths["/v2/repository/index"]["post"] = Operation("Every model and its state.", OfType("array"));
  DescribeTextRoutes(paths);
  for (const ServableHandle& model : models) {
    const Signature& signature = model->servable->signature();
    const auto add = [&](const char* suffix, const char* method, Json operation) {
      operation["tags"] = Json::array({model->config.name});
      paths[ModelPath(model->config.name) + suffix][method] = std::move(operation);
    };
    add("/call", "post", DescribeCall(signature));
    add("/example", "get", Operation("A body for /call."));
    add("/infer", "post", DescribeInfer(signature));
    add("", "get", Operation("The model's inputs and outputs."));
    add("/ready", "get", Operation("Whether the model is ready."));
    add("/config", "get", Operation("How the model is served, in Triton's terms."));
    add("/stats", "get", Operation("The model's counts and times."));
  }
  return document.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace aotiserve
