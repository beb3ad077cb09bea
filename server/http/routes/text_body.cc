#include "server/http/routes/text_body.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/tensor/text_tensor.h"

namespace aotiserve {
namespace {

constexpr const char* kTokenCount = "token_count";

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
  std::string bytes;
  AppendText(bytes, text);
  return {std::move(name), AdoptBytes(DType::kString, {}, std::move(bytes))};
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

absl::Status ReadTextBody(HttpRequest& request, const Limits& limits,
                          absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read) {
  std::string body = std::move(request.body);
  return JsonReader(limits).ReadDocument(body, body.size(), [&](JsonValue root) {
    return JsonReader::ReadObject(root, "the body", [&](std::string_view key, JsonValue value) {
      return JsonReader::TypeOf(value) == JsonType::null ? JsonReader::Skip(value)
                                                         : read(key, value);
    });
  });
}

absl::Status ReadText(JsonValue value, std::string_view key, std::string& text) {
  ASSIGN_OR_RETURN(text, JsonReader::ReadString(value, absl::StrCat("`", key, "`")));
  return absl::OkStatus();
}

absl::Status ReadCount(JsonValue value, std::string_view key, std::optional<int64_t>& count) {
  if (int64_t& read = count.emplace(); value.get(read) == simdjson::SUCCESS && read > 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("`", key, "` must be a whole number from 1 up"));
}

}  // namespace aotiserve
