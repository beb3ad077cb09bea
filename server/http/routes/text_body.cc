#include "server/http/routes/text_body.h"

#include <algorithm>
#include <array>

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/text_tensor.h"

namespace aotiserve {
namespace {

constexpr const char* kTokenCount = "token_count";

// Of Cohere, Jina, Voyage, vLLM and Text Embeddings Inference.
constexpr auto kNotSupported = std::to_array<std::string_view>(
    {"embedding_type", "images", "inputs", "instruction", "late_chunking", "max_tokens",
     "max_tokens_per_doc", "output_dtype", "prompt", "prompt_name", "rank_fields",
     "return_multivector", "truncate_prompt_tokens"});

}  // namespace

bool TakesText(const Signature& signature, std::string_view name, size_t rank) {
  const auto spec = std::ranges::find(signature.inputs, name, &TensorSpec::name);
  return spec != signature.inputs.end() && IsText(spec->dtype) && spec->shape.size() == rank;
}

bool NeedsOnly(const Signature& signature, std::initializer_list<std::string_view> names) {
  return std::ranges::all_of(signature.inputs, [&](const TensorSpec& spec) {
    return spec.fallback || std::ranges::count(names, spec.name) > 0;
  });
}

const TensorSpec* FindResult(const Signature& signature, std::string_view name) {
  std::vector<const TensorSpec*> candidates;
  for (const TensorSpec& spec : signature.outputs) {
    if (spec.name == name) {
      candidates = {&spec};
      break;
    }
    if (spec.name != kTokenCount) candidates.push_back(&spec);
  }
  return candidates.size() == 1 && IsFloat(candidates[0]->dtype) ? candidates[0] : nullptr;
}

NamedTensor TextInput(std::string name, std::string_view text) {
  return {std::move(name), TextScalar(DType::kString, text)};
}

void AskFor(const TensorSpec& result, const Signature& signature, InferCall& call) {
  call.outputs = {result.name};
  if (signature.outputs.Has(kTokenCount)) call.outputs.emplace_back(kTokenCount);
}

int64_t CountTokens(const InferReply& reply) {
  const Tensor& counts = reply.outputs.back().tensor;
  if (!IsInteger(counts.dtype)) return 0;
  int64_t tokens = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    tokens += std::clamp<int64_t>(counts.IntegerAt(i), 0, INT32_MAX);
  }
  return tokens;
}

absl::Status ReadGivenFields(JsonValue object, std::string_view what,
                             absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read) {
  return JsonReader::ReadObject(object, what, [&](std::string_view key, JsonValue value) {
    return JsonReader::TypeOf(value) == JsonType::null ? JsonReader::Skip(value) : read(key, value);
  });
}

absl::Status ReadTextBody(HttpRequest& request, const Limits& limits,
                          absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read) {
  std::string body = std::move(request.body);
  return JsonReader(limits).ReadDocument(
      body, body.size(), [&](JsonValue root) { return ReadGivenFields(root, "the body", read); });
}

absl::Status ReadText(JsonValue value, std::string_view key, std::string& text) {
  ASSIGN_OR_RETURN(text, JsonReader::ReadString(value, absl::StrCat("`", key, "`")));
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> ReadItem(JsonValue value, std::string_view what,
                                          int64_t position) {
  absl::StatusOr<std::string_view> text = JsonReader::ReadString(value, "it");
  if (text.ok()) return text;
  return WithContext(absl::StrCat("text ", position, " of `", what, "`"), text.status());
}

absl::Status ReadFlag(JsonValue value, std::string_view key, bool& flag) {
  if (value.get(flag) == simdjson::SUCCESS) return absl::OkStatus();
  return Invalid("`", key, "` must be true or false");
}

absl::Status SkipUnlessItMatters(JsonValue value, std::string_view key) {
  if (std::ranges::count(kNotSupported, key) == 0) return JsonReader::Skip(value);
  if (JsonReader::TypeOf(value) == JsonType::string) {
    ASSIGN_OR_RETURN(const std::string_view text, JsonReader::ReadString(value, key));
    if (text.empty() || text == "float") return absl::OkStatus();
  } else if (bool is_on = true; value.get(is_on) == simdjson::SUCCESS && !is_on) {
    return absl::OkStatus();
  }
  return Invalid("`", key, "` is not supported here; leave it out");
}

bool Truncation::IsKey(std::string_view key) {
  return key == "truncate" || key == "truncation" || key == "truncation_direction";
}

absl::Status Truncation::Read(JsonValue value, std::string_view key) {
  if (JsonReader::TypeOf(value) != JsonType::string) return ReadFlag(value, key, is_allowed_);
  std::string word;
  RETURN_IF_ERROR(ReadText(value, key, word));
  absl::AsciiStrToLower(&word);
  if (word == "none") {
    is_allowed_ = false;
  } else if (word == "start" || word == "left" || word == "end" || word == "right") {
    side_ = word == "start" || word == "left" ? "left" : "right";
  } else {
    return Invalid("`", key, "` must be true, false, NONE, START or END, not ", Quote(word));
  }
  return absl::OkStatus();
}

absl::Status Truncation::AddTo(const Signature& signature, std::vector<NamedTensor>& inputs) const {
  const std::string how = is_allowed_ ? side_ : "none";
  if (how.empty()) return absl::OkStatus();
  if (TakesText(signature, "truncate", 0)) {
    inputs.push_back(TextInput("truncate", how));
  } else if (how != "right") {
    return absl::InvalidArgumentError(
        "it has no input `truncate`, so it cannot promise where it cuts a text, or that it cuts "
        "none; leave that option out, or export the model again");
  }
  return absl::OkStatus();
}

absl::Status ReadCount(JsonValue value, std::string_view key, std::optional<int64_t>& count) {
  if (int64_t& read = count.emplace(); value.get(read) == simdjson::SUCCESS && read > 0) {
    return absl::OkStatus();
  }
  return Invalid("`", key, "` must be a whole number from 1 up");
}

}  // namespace aotiserve
