// The bodies of /v1/rerank, as Cohere and Jina have them.
#pragma once

#include <optional>
#include <string>

#include "server/http/routes/text_body.h"

namespace aotiserve {

// One request. Its methods are as EmbeddingsBody's.
class RerankBody {
 public:
  static constexpr std::string_view kNeeds =
      "the inputs `query` of string[] and `documents` of string[n], and an output `score` of "
      "floats [n]";
  static bool Fits(const Signature& signature);

  absl::StatusOr<std::string> Read(HttpRequest& request, const Limits& limits);
  absl::Status Fill(const Signature& signature, InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  absl::Status ReadDocuments(JsonValue value);

  std::optional<std::string> query_;
  Tensor documents_ = {.dtype = DType::kString, .shape = {0}};
  std::optional<int64_t> top_n_;
  bool returns_documents_ = false;
  bool wants_raw_scores_ = false;
  bool gets_logits_ = false;
  Truncation truncation_;
};

}  // namespace aotiserve
