#include <absl/log/check.h>
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "server/http/compression.h"
#include "server/http/routes/embeddings_body.h"
#include "server/http/routes/open_inference_body.h"
#include "server/http/routes/plain_body.h"
#include "server/http/routes/rerank_body.h"
#include "server/http/wire.h"
#include "tests/fuzz/targets.h"

namespace aotiserve::fuzz {
namespace {

constexpr Limits kLimits = {.max_message_size = 4000, .max_tensors = 6, .max_rank = 4};

// x: float16 [batch, 2], and a pair of ids: int64 [batch] and words: string [batch].
Signature MakeSignature() {
  const Formula batch = Formula::Symbol(0);
  const std::vector<TensorSpec> tensors = {
      {.name = "x", .dtype = DType::kFloat16, .shape = {batch, Formula(2)}},
      {.name = "pair.0", .dtype = DType::kInt64, .shape = {batch}},
      {.name = "pair.1", .dtype = DType::kString, .shape = {batch}}};
  return {.dims = {{.name = "batch", .may_be_empty = true}},
          .inputs = {"input", tensors},
          .outputs = {"output", tensors}};
}

// What is accepted must be JSON to another parser too, but for a bare NaN or Infinity, and must
// come back as it went.
bool Echo(HttpRequest request, bool plain) {
  static const Signature kSignature = MakeSignature();
  static const auto kBudget = std::make_shared<Budget>(kLimits, nullptr);
  const bool is_json =
      !request.json_length.empty() || request.body.empty() ||
      nlohmann::json::accept(absl::StrReplaceAll(request.body, {{"NaN", "0"}, {"Infinity", "0"}}));
  PlainBody plain_body;
  OpenInferenceBody body;
  InferCall call;
  const absl::Status decoded = plain ? plain_body.Decode(request, kSignature, kLimits, call)
                                     : body.Decode(request, kLimits, call);
  if (!decoded.ok()) return false;
  CHECK(is_json);
  const absl::StatusOr<ValidInputs> valid = ValidateInputs(kSignature, *call.inputs);
  if (!valid.ok()) return false;

  InferReply reply = {.room = Budget::Results(kBudget->Open({}, nullptr))};
  for (size_t i = 0; i < valid->tensors.size(); ++i) {
    reply.outputs.push_back({kSignature.outputs[i].name, valid->tensors[i]});
  }
  CHECK_OK(body.Encode("m", reply));
  std::string json = OpenInferenceBody().Encode("m", reply).value().body;
  HttpRequest again = {.body = json.replace(json.find("outputs"), 3, "in")};
  CHECK_OK(OpenInferenceBody().Decode(again, {}, call));
  for (size_t i = 0; i < valid->tensors.size(); ++i) {
    const Tensor& sent = valid->tensors[i];
    const Tensor& back = call.inputs->at(i).tensor;
    CHECK(back.shape == sent.shape);
    if (!IsFloat(sent.dtype)) CHECK(back.chars() == sent.chars());
    for (size_t at = 0; IsFloat(sent.dtype) && at < sent.size(); ++at) {
      CHECK(back.At(at) == sent.At(at) || (std::isnan(back.At(at)) && std::isnan(sent.At(at))));
    }
  }
  return true;
}

// What is accepted must make valid inputs, and a reply in JSON.
template <typename Body>
bool AnswerText(Body body, HttpRequest request, const std::vector<TensorSpec>& inputs,
                Shape shape) {
  static const auto kBudget = std::make_shared<Budget>(kLimits, nullptr);
  const Signature signature = {
      .dims = {{.name = "n"}},
      .inputs = {"input", inputs},
      .outputs = {"output", {{.name = "y", .shape = {Formula::Symbol(0), Formula(2)}}}}};
  InferCall call;
  if (!body.Read(request, kLimits).ok() || !body.Fill(signature, call).ok()) return false;
  shape[0] = ValidateInputs(signature, *call.inputs).value().dims[0];
  const Tensor result = Tensor::Generate(DType::kFloat32, shape, [](size_t) { return 0.5; });
  const InferReply reply = {.outputs = {{"y", result}},
                            .room = Budget::Results(kBudget->Open({}, nullptr))};
  CHECK(nlohmann::json::accept(body.Encode("m", reply).value().body));
  return true;
}

bool EmbedOrRerank(const HttpRequest& request) {
  const auto texts = [](const char* name) {
    return TensorSpec{.name = name, .dtype = DType::kString, .shape = {Formula::Symbol(0)}};
  };
  const auto option = [](const char* name) {
    return TensorSpec{.name = name, .dtype = DType::kString, .fallback = TextInput("", "").tensor};
  };
  using Embeds = EmbeddingsBody::Form;
  bool accepted = false;
  for (const Embeds form : {Embeds::kOpenAi, Embeds::kCohere, Embeds::kTei, Embeds::kHub}) {
    accepted |=
        AnswerText(EmbeddingsBody(form), request, {texts("text"), option("text_format")}, {0, 2});
  }
  for (const RerankBody::Form form : {RerankBody::Form::kCohere, RerankBody::Form::kTei}) {
    accepted |= AnswerText(RerankBody(form), request, {texts("documents"), option("query")}, {0});
  }
  return accepted;
}

bool ReadWholeRequest(std::string_view bytes) {
  RequestParser parser(kLimits.max_message_size);
  std::string unparsed;
  for (size_t at = 0; !parser.is_done(); at += 13) {
    unparsed += bytes.substr(std::min(at, bytes.size()), 13);
    std::string_view rest = unparsed;
    if (parser.Feed(rest) || (at > bytes.size() + 13 && !parser.is_done())) return false;
    unparsed.erase(0, unparsed.size() - rest.size());
  }
  const bool compressed = parser.IsCompressed();
  HttpRequest request = parser.Take();
  if (compressed) request.body = Inflate(request.body, kLimits.max_message_size).value_or("");
  CHECK_LE(std::ssize(request.body), kLimits.max_message_size);
  return Echo(request, request.path.ends_with("/call"));
}

}  // namespace

bool Http(std::string_view bytes) {
  if (bytes.starts_with("POST")) return ReadWholeRequest(bytes);
  // A body alone, in which "|" stands between the JSON and raw tensors.
  HttpRequest request = {.body = std::string(bytes)};
  if (const size_t end = bytes.find('|'); end != std::string_view::npos) {
    request.body.erase(end, 1);
    request.json_length = std::to_string(end);
  }
  const bool plain = Echo(request, /*plain=*/true) || EmbedOrRerank(request);
  return Echo(request, /*plain=*/false) || plain;
}

}  // namespace aotiserve::fuzz
