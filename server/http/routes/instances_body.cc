#include "server/http/routes/instances_body.h"

#include <map>

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/text_tensor.h"
#include "server/http/json_writer.h"
#include "server/http/routes/text_body.h"

namespace aotiserve {
namespace {

absl::StatusOr<std::string_view> TextOf(JsonValue value) {
  std::string_view text;
  if (value.raw_json().get(text) != simdjson::SUCCESS) return Invalid("the body is not valid JSON");
  return text;
}

// Each row of an output, as a tensor of its own.
absl::StatusOr<std::vector<Tensor>> SplitRows(const NamedTensor& output, int64_t rows) {
  const Tensor& whole = output.tensor;
  if (whole.shape.empty() || whole.shape[0] != rows) {
    return Invalid("the output ", Quote(output.name), " has the shape ", ToString(whole.shape),
                   ", which is not a row for each of ", rows, " instances");
  }
  const Shape shape(whole.shape.begin() + 1, whole.shape.end());
  std::vector<Tensor> split;
  if (!IsText(whole.dtype)) {
    for (int64_t row = 0; row < rows; ++row) {
      split.emplace_back(whole.Slice(0, row, 1)).shape = shape;
    }
    return split;
  }
  std::vector<std::string> texts(rows);
  RETURN_IF_ERROR(ForEachText(whole, [&](size_t i, std::string_view text) {
    AppendText(texts[i / BlocksBefore(shape, shape.size())], text);
    return absl::OkStatus();
  }));
  for (std::string& row : texts) split.push_back(AdoptBytes(whole.dtype, shape, std::move(row)));
  return split;
}

}  // namespace

absl::StatusOr<std::string> InstancesBody::Read(HttpRequest& request, const Limits& limits) {
  limits_ = &limits;
  RETURN_IF_ERROR(
      ReadTextBody(request, limits, [&](std::string_view key, JsonValue value) -> absl::Status {
        if (key != "instances" && key != "parameters") return JsonReader::Skip(value);
        ASSIGN_OR_RETURN(const std::string_view text, TextOf(value));
        (key == "instances" ? instances_ : parameters_) = text;
        return absl::OkStatus();
      }));
  if (!instances_.starts_with('[')) return Invalid("the body needs `instances`, as a list");
  return "";
}

absl::StatusOr<std::string> InstancesBody::JoinRows(const Signature& signature) {
  const auto only = std::ranges::find_if(
      signature.inputs, [&](const TensorSpec& spec) { return NeedsOnly(signature, {spec.name}); });
  std::map<std::string, std::pair<int64_t, std::string>> columns;  // Their rows, and their JSON.
  const auto add = [&](std::string_view name, JsonValue value) -> absl::Status {
    RETURN_IF_ERROR(signature.inputs.Find(name).status());
    auto& [rows, json] = columns[std::string(name)];
    if (rows++ != rows_) {
      return Invalid("every instance must have ", Quote(name), ", and only once");
    }
    ASSIGN_OR_RETURN(const std::string_view text, TextOf(value));
    absl::StrAppend(&json, rows_ > 0 ? "," : "", text);
    return absl::OkStatus();
  };
  const auto read_row = [&](JsonValue instance) {
    const bool is_bare =
        only != signature.inputs.end() && JsonReader::TypeOf(instance) != JsonType::object;
    const absl::Status read = is_bare ? add(only->name, instance)
                                      : JsonReader::ReadObject(instance, "each instance", add);
    ++rows_;
    return read;
  };
  RETURN_IF_ERROR(JsonReader(*limits_).ReadDocument(
      instances_, instances_.size(),
      [&](JsonValue list) { return JsonReader::ReadList(list, "`instances`", read_row); }));
  if (rows_ == 0) return Invalid("`instances` is empty");
  std::string body = "{";
  for (const auto& [name, column] : columns) {
    if (column.first != rows_) return Invalid("every instance must have ", Quote(name));
    absl::StrAppend(&body, JsonString(name), ":[", column.second, "],");
  }
  // Each parameter is an input that all the rows share.
  const std::string_view shared =
      absl::StripLeadingAsciiWhitespace(std::string_view(parameters_).substr(1));
  if (shared.starts_with('}') && body.size() > 1) body.pop_back();
  return absl::StrCat(body, shared);
}

absl::Status InstancesBody::Fill(const Signature& signature, InferCall& call) {
  if (!parameters_.starts_with('{')) return Invalid("`parameters` must be an object");
  HttpRequest request = {.content_type = "application/json"};
  const TensorSpec* whole = FindBodyInput(signature);
  if (whole != nullptr && whole->shape.empty()) {
    request.body = absl::StrCat(R"({"inputs":)", instances_, R"(,"parameters":)", parameters_, "}");
    std::string().swap(instances_);
    RETURN_IF_ERROR(own_.Read(request, *limits_).status());
    return own_.Fill(signature, call);
  }
  ASSIGN_OR_RETURN(request.body, JoinRows(signature));
  std::string().swap(instances_);
  return PlainBody().Decode(request, signature, *limits_, call);
}

absl::StatusOr<HttpResponse> InstancesBody::Encode(std::string_view model,
                                                   const InferReply& reply) const {
  if (rows_ == 0) {
    ASSIGN_OR_RETURN(HttpResponse own, own_.Encode(model, reply));
    if (own.content_type != "application/json") {
      return Invalid("the model gives a file, which is no prediction");
    }
    const bool is_list = absl::StripLeadingAsciiWhitespace(own.body).starts_with('[');
    own.body =
        absl::StrCat(R"({"predictions":)", is_list ? "" : "[", own.body, is_list ? "}" : "]}");
    return own;
  }
  std::vector<std::vector<Tensor>> outputs;
  for (const NamedTensor& output : reply.outputs) {
    ASSIGN_OR_RETURN(outputs.emplace_back(), SplitRows(output, rows_));
  }
  HttpResponse response = {.body = R"({"predictions":[)"};
  std::string& json = response.body;
  JsonTensorWriter writer(json);
  const bool by_name = outputs.size() != 1;
  for (int64_t row = 0; row < rows_; ++row) {
    absl::StrAppend(&json, row > 0 ? "," : "", by_name ? "{" : "");
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (by_name) absl::StrAppend(&json, i > 0 ? "," : "", JsonString(reply.outputs[i].name), ":");
      RETURN_IF_ERROR(writer.WriteNested(outputs[i][row]));
    }
    if (by_name) json += '}';
  }
  json += "]}";
  return response;
}

}  // namespace aotiserve
