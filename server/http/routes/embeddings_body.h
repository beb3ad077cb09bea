// The bodies of OpenAI's /v1/embeddings.
#pragma once

#include <optional>
#include <string>

#include "server/http/routes/text_body.h"

namespace aotiserve {

// One request. Call its methods in their order.
class EmbeddingsBody {
 public:
  static constexpr std::string_view kNeeds =
      "an input `text` of string[n], and an output `embedding` of floats [n, width]";
  static bool Fits(const Signature& signature);

  // Gives the model's name, which may be empty.
  absl::StatusOr<std::string> Read(HttpRequest& request, const Limits& limits);
  // Sets the call's inputs and outputs, for a model that fits.
  absl::Status Fill(const Signature& signature, InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  absl::Status ReadInput(JsonValue value);
  absl::Status CheckWidth(int64_t width) const;

  std::string texts_;
  int64_t count_ = 0;
  bool are_token_ids_ = false;  // Each text is then its ids, with spaces between.
  std::string format_ = "float";
  std::string prompt_name_;
  std::string input_type_;
  Truncation truncation_;
  bool normalizes_ = false;
  std::optional<int64_t> dimensions_;
};

}  // namespace aotiserve
