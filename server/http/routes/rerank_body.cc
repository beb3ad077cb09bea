#include "server/http/routes/rerank_body.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/tensor/text_tensor.h"
#include "server/http/json_writer.h"

namespace aotiserve {
namespace {

absl::StatusOr<std::string_view> ReadDocument(JsonValue value, std::string_view list,
                                              int64_t position) {
  if (JsonReader::TypeOf(value) != JsonType::object) return ReadItem(value, list, position);
  absl::StatusOr<std::string_view> text = absl::InvalidArgumentError("a document has no `text`");
  RETURN_IF_ERROR(JsonReader::ReadObject(value, "", [&](std::string_view key, JsonValue field) {
    if (key != "text") return JsonReader::Skip(field);
    text = ReadItem(field, list, position);
    return text.status();
  }));
  return text;
}

// Equal scores keep their order, and a NaN comes last.
std::vector<int64_t> BestFirst(const Tensor& scores) {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) {
    const double score = scores.At(i);
    return std::pair(std::isnan(score) ? HUGE_VAL : -score, i);
  });
  return order;
}

}  // namespace

bool RerankBody::Fits(const Signature& signature) {
  return TakesText(signature, "query", 0) && TakesText(signature, "documents", 1) &&
         NeedsOnly(signature, {"query", "documents"}) && FindResult(signature, "score") != nullptr;
}

absl::StatusOr<std::string> RerankBody::Read(HttpRequest& request, const Limits& limits) {
  const std::string_view list = form_ == Form::kTei ? "texts" : "documents";
  std::string model;
  RETURN_IF_ERROR(ReadTextBody(request, limits, [&](std::string_view key, JsonValue value) {
    if (key == "model") return ReadText(value, key, model);
    if (key == "query") return ReadText(value, key, query_.emplace());
    if (key == list) return ReadDocuments(value, list);
    if (key == "top_n" || key == "top_k") return ReadCount(value, key, top_n_);
    if (key == "return_documents" || key == "return_text") {
      return ReadFlag(value, key, returns_documents_);
    }
    if (key == "raw_scores") return ReadFlag(value, key, wants_raw_scores_);
    return Truncation::IsKey(key) ? truncation_.Read(value, key) : SkipUnlessItMatters(value, key);
  }));
  if (!query_) return absl::InvalidArgumentError("`query` is missing");
  if (documents_.shape[0] > 0) return model;
  return Invalid("`", list, "` must hold at least one text");
}

absl::Status RerankBody::ReadDocuments(JsonValue value, std::string_view key) {
  std::string texts;
  int64_t count = 0;
  RETURN_IF_ERROR(
      JsonReader::ReadList(value, absl::StrCat("`", key, "`"), [&](JsonValue item) -> absl::Status {
        ASSIGN_OR_RETURN(const std::string_view text, ReadDocument(item, key, count));
        AppendText(texts, text);
        ++count;
        return absl::OkStatus();
      }));
  documents_ = AdoptBytes(DType::kString, {count}, std::move(texts));
  return absl::OkStatus();
}

absl::Status RerankBody::Fill(const Signature& signature, InferCall& call) {
  std::vector inputs = {TextInput("query", std::exchange(query_, {}).value_or("")),
                        NamedTensor{"documents", documents_}};
  RETURN_IF_ERROR(truncation_.AddTo(signature, inputs));
  call.inputs = std::move(inputs);
  const TensorSpec* logit = FindResult(signature, "logit");
  gets_logits_ = logit != nullptr && logit->name == "logit";
  AskFor(gets_logits_ ? *logit : *FindResult(signature, "score"), signature, call);
  return absl::OkStatus();
}

absl::StatusOr<HttpResponse> RerankBody::Encode(std::string_view model,
                                                const InferReply& reply) const {
  Tensor scores = reply.outputs[0].tensor;
  const int64_t count = documents_.shape[0];
  if (!IsFloat(scores.dtype) || std::ssize(scores) != count) {
    return absl::InternalError(absl::StrCat(model, ": it gave the shape ", ToString(scores.shape),
                                            " for ", count, " documents"));
  }
  scores.shape = {count};
  std::vector<std::string_view> texts;
  RETURN_IF_ERROR(ForEachText(documents_, [&](size_t, std::string_view text) {
    if (returns_documents_) texts.push_back(text);
    return absl::OkStatus();
  }));
  std::vector<int64_t> order = BestFirst(scores);
  if (gets_logits_ && !wants_raw_scores_) {
    scores = Tensor::Generate(DType::kFloat32, {count}, [logits = scores](size_t i) {
      return 1 / (1 + std::exp(-logits.At(i)));
    });
  }
  order.resize(std::min(count, top_n_.value_or(count)));

  const bool is_tei = form_ == Form::kTei;
  std::string json =
      is_tei ? "[" : absl::StrCat(R"({"model":)", JsonString(model), R"(,"results":[)");
  JsonTensorWriter writer(json);
  for (const int64_t i : order) {
    absl::StrAppend(&json, i == order[0] ? "" : ",", R"({"index":)", i,
                    is_tei ? R"(,"score":)" : R"(,"relevance_score":)");
    RETURN_IF_ERROR(writer.WriteNested({scores.dtype, {}, scores.Slice(0, i, 1).bytes}));
    if (returns_documents_ && is_tei) {
      absl::StrAppend(&json, R"(,"text":)", JsonString(texts[i]));
    } else if (returns_documents_) {
      absl::StrAppend(&json, R"(,"document":{"text":)", JsonString(texts[i]), "}");
    }
    json += '}';
  }
  json += ']';
  if (!is_tei) absl::StrAppend(&json, R"(,"usage":{"total_tokens":)", CountTokens(reply), "}}");
  return HttpResponse{.body = std::move(json)};
}

}  // namespace aotiserve
