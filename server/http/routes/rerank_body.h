// The bodies of the routes that rerank.
#pragma once

#include <optional>
#include <string>

#include "server/http/routes/text_body.h"

namespace aotiserve {

// One request. Its methods are as EmbeddingsBody's.
class RerankBody {
 public:
  enum class Form : uint8_t {
    kCohere,  // And Jina's.
    kTei,
  };
  static constexpr const char* kNeeds =
      "the inputs `query` of string[] and `documents` of string[n], and an output `score` of "
      "floats [n]";
  static bool Fits(const Signature& signature);

  explicit RerankBody(Form form) : form_(form) {}

  absl::StatusOr<std::string> Read(HttpRequest& request, const Limits& limits);
  absl::Status Fill(const Signature& signature, InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  absl::Status ReadDocuments(JsonValue value, std::string_view key);

  Form form_;
  std::optional<std::string> query_;
  Tensor documents_ = {.dtype = DType::kString, .shape = {0}};
  std::optional<int64_t> top_n_;
  bool returns_documents_ = false;
  bool wants_raw_scores_ = false;
  bool gets_logits_ = false;
  Truncation truncation_;
};

}  // namespace aotiserve
