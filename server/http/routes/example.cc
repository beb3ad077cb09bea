#include "server/http/routes/example.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "runtime/tensor/text_tensor.h"
#include "server/http/json_writer.h"
#include "server/http/message.h"
#include "server/http/routes/embeddings_body.h"
#include "server/http/routes/own_body.h"
#include "server/http/routes/route.h"

namespace aotiserve {
namespace {

constexpr size_t kMostValues = 1 << 22;
constexpr size_t kLongestInlineBody = 200;

// A 1 is a valid divisor, length and mask, and nearly always a valid index.
Tensor MakeUp(const Signature& signature, const TensorSpec& spec, std::span<const int64_t> dims) {
  const Shape shape = spec.ShapeAt(dims);
  const size_t count = BlocksBefore(shape, shape.size());
  if (IsText(spec.dtype)) {
    std::string bytes;
    for (size_t i = 0; i < count; ++i) {
      AppendText(bytes, spec.dtype == DType::kJson ? "{}" : "Hello");
    }
    return AdoptBytes(spec.dtype, shape, std::move(bytes));
  }
  return Tensor::Generate(spec.dtype, shape, [&](size_t i) {
    int64_t value = spec.range ? std::clamp<int64_t>(1, spec.range->min, spec.range->max) : 1;
    if (spec.offsets_into) {
      const bool closes = spec.HasClosingOffset() && i + 1 == count;
      value = closes ? signature.inputs[*spec.offsets_into].shape[0].Evaluate(dims) : 0;
    }
    return static_cast<double>(value);
  });
}

// An apostrophe can only be in a JSON string, where it has another spelling.
std::string Curl(std::string_view url, std::string_view body) {
  return absl::StrCat("curl -s ", url, " -d '", absl::StrReplaceAll(body, {{"'", "\\u0027"}}), "'");
}

}  // namespace

absl::StatusOr<std::string> ExampleBody(const Signature& signature) {
  std::vector<int64_t> dims;
  for (const Dim& dim : signature.dims) {
    dims.push_back(std::max<int64_t>(dim.widened.value_or(dim.bounds).min, 1));
  }
  std::string json = "{";
  JsonTensorWriter writer(json);
  for (const TensorSpec& spec : signature.inputs) {
    if (spec.fallback) continue;
    if (ByteCount(DType::kUInt8, spec.ShapeAt(dims)).value_or(SIZE_MAX) > kMostValues) {
      return TooLarge("even its smallest request is too large for an example");
    }
    absl::StrAppend(&json, json.size() > 1 ? ", " : "", JsonString(spec.name), ": ");
    RETURN_IF_ERROR(writer.WriteNested(MakeUp(signature, spec, dims)));
  }
  return json + "}";
}

std::string ExampleCommand(std::string_view url, std::string_view model,
                           const Signature& signature) {
  if (EmbeddingsBody::Fits(signature)) {
    const std::string body =
        absl::StrCat(R"({"model": )", JsonString(model), R"(, "input": "Hello"})");
    return Curl(absl::StrCat(url, "/v1/embeddings"), body);
  }
  const std::string base = absl::StrCat(url, "/v2/models/", PercentEncode(model));
  const std::string call = signature.has_state
                               ? absl::StrCat("'", base, "/call?sequence_id=1&sequence_start'")
                               : base + "/call";
  const absl::StatusOr<std::string> body = ExampleBody(signature);
  if (!body.ok() || body->size() > kLongestInlineBody) {
    return absl::StrCat("curl -s ", base, "/example | curl -s ", call, " -d @-");
  }
  return Curl(call, *body);
}

std::string ExampleCommand(std::string_view url, const LoadedModel& model) {
  const TensorSpec* input = FindBodyInput(model.For("/").servable->signature());
  if (input == nullptr) return ExampleCommand(url, model.config.name, model.servable->signature());
  const std::string own = absl::StrCat(url, Route::kScope, PercentEncode(model.config.name));
  const auto facts = nlohmann::json::parse(model.info.facts);
  if (facts.contains("example")) return Curl(own, facts["example"].dump());
  if (input->dtype == DType::kJson) return Curl(own, "{}");
  return absl::StrCat("curl -s ", own, " --data-binary @FILE");
}

}  // namespace aotiserve
