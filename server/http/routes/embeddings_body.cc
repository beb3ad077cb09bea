#include "server/http/routes/embeddings_body.h"

#include <cmath>

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/text_tensor.h"
#include "server/http/json_writer.h"

namespace aotiserve {
namespace {

absl::Status BadInput(std::string_view key) {
  return Invalid("`", key,
                 "` must be a string, a list of strings, token ids, or a list of token ids");
}

absl::Status AppendId(JsonValue value, std::string_view key, std::string& ids) {
  uint64_t id = 0;
  if (value.get(id) != simdjson::SUCCESS) return BadInput(key);
  absl::StrAppend(&ids, ids.empty() ? "" : " ", id);
  return absl::OkStatus();
}

double Norm(const Tensor& row, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += std::pow(row.At(i), 2);
  return std::sqrt(sum);
}

// The first `width` values, as float32. An embedding of length 1 keeps that length.
Tensor Shorten(const Tensor& row, int64_t width, bool normalizes) {
  constexpr double kRounding = 0.01;
  const bool is_cut = width < row.shape[1];
  if (!is_cut && !normalizes && row.dtype == DType::kFloat32) return row;
  const bool was_unit = is_cut && std::abs(Norm(row, row.size()) - 1) < kRounding;
  const double norm = was_unit || normalizes ? std::max(Norm(row, width), 1e-12) : 1;
  return Tensor::Generate(DType::kFloat32, {width}, [&](size_t i) { return row.At(i) / norm; });
}

// The cosine of the first row with each of the others.
Tensor Similarities(const Tensor& all) {
  const auto unit = [&](size_t row) {
    return Shorten(all.Slice(0, static_cast<int64_t>(row), 1), all.shape[1], /*normalizes=*/true);
  };
  return Tensor::Generate(DType::kFloat32, {all.shape[0] - 1}, [&, first = unit(0)](size_t i) {
    const Tensor other = unit(i + 1);
    double sum = 0;
    for (size_t at = 0; at < other.size(); ++at) sum += first.At(at) * other.At(at);
    return sum;
  });
}

}  // namespace

bool EmbeddingsBody::Fits(const Signature& signature) {
  const TensorSpec* result = FindResult(signature, "embedding");
  return TakesText(signature, "text", 1) && NeedsOnly(signature, {"text"}) && result != nullptr &&
         result->shape.size() == 2;
}

std::string_view EmbeddingsBody::InputKey() const {
  if (form_ == Form::kOpenAi) return "input";
  return form_ == Form::kCohere ? "texts" : "inputs";
}

absl::StatusOr<std::string> EmbeddingsBody::Read(HttpRequest& request, const Limits& limits) {
  std::string model;
  RETURN_IF_ERROR(ReadTextBody(request, limits, [&](std::string_view key, JsonValue value) {
    if (key != "parameters" || form_ == Form::kOpenAi) return ReadField(key, value, model);
    return ReadGivenFields(value, "`parameters`", [&](std::string_view name, JsonValue given) {
      return ReadField(name, given, model);
    });
  }));
  if (count_ == 0) return Invalid("`", InputKey(), "` must hold at least one text");
  if (formats_.empty()) formats_ = {"float"};
  return model;
}

absl::Status EmbeddingsBody::ReadField(std::string_view key, JsonValue value, std::string& model) {
  if (key == InputKey()) {
    if (count_ > 0) return Invalid("`", key, "` is given twice");
    const bool compares = key == "inputs" && JsonReader::TypeOf(value) == JsonType::object;
    return compares ? ReadComparison(value) : ReadInput(value);
  }
  if (key == "model") return ReadText(value, key, model);
  if (key == (form_ == Form::kCohere ? "embedding_types" : "encoding_format")) {
    return ReadFormats(value);
  }
  if (key == "prompt_name") return ReadText(value, key, prompt_name_);
  if (key == "input_type" || key == "task") return ReadText(value, key, input_type_);
  if (key == "dimensions" || key == "output_dimension") return ReadCount(value, key, dimensions_);
  if (key == "normalize" || key == "normalized") return ReadFlag(value, key, normalizes_);
  return Truncation::IsKey(key) ? truncation_.Read(value, key) : SkipUnlessItMatters(value, key);
}

absl::Status EmbeddingsBody::ReadFormats(JsonValue value) {
  const std::string_view key = form_ == Form::kCohere ? "embedding_types" : "encoding_format";
  const bool has_base64 = form_ == Form::kOpenAi || form_ == Form::kCohere;
  const auto read = [&](JsonValue item) -> absl::Status {
    std::string format;
    RETURN_IF_ERROR(ReadText(item, key, format));
    if (format != "float" && (format != "base64" || !has_base64)) {
      return Invalid("`", key, R"(` must be "float")", has_base64 ? R"( or "base64")" : "",
                     ", not ", Quote(format));
    }
    formats_.insert(format);
    return absl::OkStatus();
  };
  formats_.clear();
  return form_ == Form::kCohere ? JsonReader::ReadList(value, key, read) : read(value);
}

absl::Status EmbeddingsBody::ReadComparison(JsonValue value) {
  std::optional<std::string> source;
  RETURN_IF_ERROR(ReadGivenFields(value, "`inputs`", [&](std::string_view key, JsonValue given) {
    if (key == "source_sentence") return ReadText(given, key, source.emplace());
    return key == "sentences" && count_ == 0 ? ReadInput(given) : JsonReader::Skip(given);
  }));
  if (!source || count_ == 0 || are_token_ids_) {
    return Invalid("for similarities, `inputs` needs the texts `source_sentence` and `sentences`");
  }
  std::string first;
  AppendText(first, *source);
  texts_.insert(0, first);
  ++count_;
  compares_ = true;
  return absl::OkStatus();
}

absl::Status EmbeddingsBody::ReadInput(JsonValue value) {
  std::optional<JsonType> kind;
  std::string ids;
  const auto read = [&](JsonValue item) -> absl::Status {
    const JsonType type = JsonReader::TypeOf(item);
    if (std::exchange(kind, type).value_or(type) != type) return BadInput(InputKey());
    if (type == JsonType::number) return AppendId(item, InputKey(), ids);
    ++count_;
    if (type == JsonType::array) {
      RETURN_IF_ERROR(JsonReader::ReadList(
          item, "", [&](JsonValue id) { return AppendId(id, InputKey(), ids); }));
      AppendText(texts_, std::exchange(ids, ""));
      return absl::OkStatus();
    }
    if (type != JsonType::string) return BadInput(InputKey());
    ASSIGN_OR_RETURN(const std::string_view text, ReadItem(item, InputKey(), count_ - 1));
    AppendText(texts_, text);
    return absl::OkStatus();
  };
  const JsonType type = JsonReader::TypeOf(value);
  if (type != JsonType::array) return type == JsonType::string ? read(value) : BadInput(InputKey());
  RETURN_IF_ERROR(JsonReader::ReadList(value, "", read));
  are_token_ids_ = kind != JsonType::string;
  if (kind == JsonType::number) {
    AppendText(texts_, ids);
    count_ = 1;
  }
  return absl::OkStatus();
}

absl::Status EmbeddingsBody::CheckWidth(int64_t width) const {
  if (width < 0 || dimensions_.value_or(0) <= width) return absl::OkStatus();
  return Invalid("`dimensions` may be ", width, " at most for this model");
}

absl::Status EmbeddingsBody::Fill(const Signature& signature, InferCall& call) {
  const TensorSpec& result = *FindResult(signature, "embedding");
  RETURN_IF_ERROR(CheckWidth(result.StaticShape()[1]));
  std::vector<NamedTensor> inputs = {
      {"text", AdoptBytes(DType::kString, {count_}, std::move(texts_))}};
  if (are_token_ids_) {
    if (!TakesText(signature, "text_format", 0)) {
      return Invalid(
          "it takes text, not token ids; with LangChain, set check_embedding_ctx_length=False");
    }
    inputs.push_back(TextInput("text_format", "token_ids"));
  }
  if (!prompt_name_.empty()) {
    if (!TakesText(signature, "prompt_name", 0)) return Invalid("it has no named prompts");
    inputs.push_back(TextInput("prompt_name", prompt_name_));
  }
  if (!input_type_.empty() && TakesText(signature, "input_type", 0)) {
    inputs.push_back(TextInput("input_type", input_type_));
  }
  RETURN_IF_ERROR(truncation_.AddTo(signature, inputs));
  call.inputs = std::move(inputs);
  AskFor(result, signature, call);
  return absl::OkStatus();
}

absl::StatusOr<HttpResponse> EmbeddingsBody::Encode(std::string_view model,
                                                    const InferReply& reply) const {
  const Tensor& all = reply.outputs[0].tensor;
  if (!IsFloat(all.dtype) || all.shape.size() != 2 || all.shape[0] != count_) {
    return absl::InternalError(absl::StrCat(model, ": it gave the shape ", ToString(all.shape),
                                            " for ", count_, " texts"));
  }
  RETURN_IF_ERROR(CheckWidth(all.shape[1]));
  const int64_t tokens = CountTokens(reply);
  std::string json;
  if (compares_) {
    RETURN_IF_ERROR(JsonTensorWriter(json).WriteFlat(Similarities(all)));
  } else if (form_ == Form::kOpenAi) {
    json = absl::StrCat(R"({"object":"list","model":)", JsonString(model), R"(,"data":)");
    RETURN_IF_ERROR(AppendRows(all, *formats_.begin(), json));
    absl::StrAppend(&json, R"(,"usage":{"prompt_tokens":)", tokens, R"(,"total_tokens":)", tokens,
                    "}}");
  } else if (form_ == Form::kCohere) {
    json = absl::StrCat(R"({"id":")", NewRequestId(), R"(","embeddings":{)");
    for (const std::string& format : formats_) {
      absl::StrAppend(&json, json.ends_with('{') ? "\"" : ",\"", format, "\":");
      RETURN_IF_ERROR(AppendRows(all, format, json));
    }
    absl::StrAppend(&json, R"(},"response_type":"embeddings_by_type",)",
                    R"("meta":{"billed_units":{"input_tokens":)", tokens, "}}}");
  } else {
    RETURN_IF_ERROR(AppendRows(all, "float", json));
  }
  return HttpResponse{.body = std::move(json)};
}

absl::Status EmbeddingsBody::AppendRows(const Tensor& all, std::string_view format,
                                        std::string& json) const {
  JsonTensorWriter writer(json);
  json += '[';
  for (int64_t i = 0; i < count_; ++i) {
    if (i > 0) json += ',';
    if (form_ == Form::kOpenAi) {
      absl::StrAppend(&json, R"({"object":"embedding","index":)", i, R"(,"embedding":)");
    }
    const Tensor row = Shorten(all.Slice(0, i, 1), dimensions_.value_or(all.shape[1]), normalizes_);
    if (format == "base64") {
      absl::StrAppend(&json, "\"", absl::Base64Escape(row.chars()), "\"");
    } else {
      RETURN_IF_ERROR(writer.WriteFlat(row));
    }
    if (form_ == Form::kOpenAi) json += '}';
  }
  json += ']';
  return absl::OkStatus();
}

}  // namespace aotiserve
