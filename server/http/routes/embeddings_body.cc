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

absl::Status BadInput() {
  return Invalid("`input` must be a string, a list of strings, token ids, or a list of token ids");
}

absl::Status AppendId(JsonValue value, std::string& ids) {
  uint64_t id = 0;
  if (value.get(id) != simdjson::SUCCESS) return BadInput();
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

}  // namespace

bool EmbeddingsBody::Fits(const Signature& signature) {
  const TensorSpec* result = FindResult(signature, "embedding");
  return TakesText(signature, "text", 1) && NeedsOnly(signature, {"text"}) && result != nullptr &&
         result->shape.size() == 2;
}

absl::StatusOr<std::string> EmbeddingsBody::Read(HttpRequest& request, const Limits& limits) {
  std::string model;
  RETURN_IF_ERROR(ReadTextBody(request, limits, [&](std::string_view key, JsonValue value) {
    if (key == "input") return ReadInput(value);
    if (key == "model") return ReadText(value, key, model);
    if (key == "encoding_format") return ReadText(value, key, format_);
    if (key == "prompt_name") return ReadText(value, key, prompt_name_);
    if (key == "input_type" || key == "task") return ReadText(value, key, input_type_);
    if (key == "dimensions" || key == "output_dimension") return ReadCount(value, key, dimensions_);
    if (key == "normalize" || key == "normalized") return ReadFlag(value, key, normalizes_);
    return Truncation::IsKey(key) ? truncation_.Read(value, key) : SkipUnlessItMatters(value, key);
  }));
  if (count_ == 0) return Invalid("`input` must hold at least one text");
  if (format_ == "float" || format_ == "base64") return model;
  return Invalid(R"(`encoding_format` must be "float" or "base64", not )", Quote(format_));
}

absl::Status EmbeddingsBody::ReadInput(JsonValue value) {
  if (count_ > 0) return Invalid("`input` is given twice");
  std::optional<JsonType> kind;
  std::string ids;
  const auto read = [&](JsonValue item) -> absl::Status {
    const JsonType type = JsonReader::TypeOf(item);
    if (std::exchange(kind, type).value_or(type) != type) return BadInput();
    if (type == JsonType::number) return AppendId(item, ids);
    ++count_;
    if (type == JsonType::array) {
      RETURN_IF_ERROR(
          JsonReader::ReadList(item, "", [&](JsonValue id) { return AppendId(id, ids); }));
      AppendText(texts_, std::exchange(ids, ""));
      return absl::OkStatus();
    }
    if (type != JsonType::string) return BadInput();
    ASSIGN_OR_RETURN(const std::string_view text, ReadItem(item, "input", count_ - 1));
    AppendText(texts_, text);
    return absl::OkStatus();
  };
  const JsonType type = JsonReader::TypeOf(value);
  if (type != JsonType::array) return type == JsonType::string ? read(value) : BadInput();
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
  std::string json =
      absl::StrCat(R"({"object":"list","model":)", JsonString(model), R"(,"data":[)");
  JsonTensorWriter writer(json);
  for (int64_t i = 0; i < count_; ++i) {
    absl::StrAppend(&json, i > 0 ? "," : "", R"({"object":"embedding","index":)", i,
                    R"(,"embedding":)");
    const Tensor row = Shorten(all.Slice(0, i, 1), dimensions_.value_or(all.shape[1]), normalizes_);
    if (format_ == "base64") {
      absl::StrAppend(&json, "\"", absl::Base64Escape(row.chars()), "\"");
    } else {
      RETURN_IF_ERROR(writer.WriteFlat(row));
    }
    json += '}';
  }
  const int64_t tokens = CountTokens(reply);
  absl::StrAppend(&json, R"(],"usage":{"prompt_tokens":)", tokens, R"(,"total_tokens":)", tokens,
                  "}}");
  return HttpResponse{.body = std::move(json)};
}

}  // namespace aotiserve
