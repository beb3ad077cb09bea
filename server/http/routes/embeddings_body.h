// The bodies of the routes that embed.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "server/http/routes/text_body.h"

namespace aotiserve {

// One request. Call its methods in their order.
class EmbeddingsBody {
 public:
  enum class Form : uint8_t {
    kOpenAi,
    kCohere,
    kTei,  // It normalizes unless it is told not to.
    kHub,  // Hugging Face's. In it and TEI's, `inputs` may ask for similarities.
  };
  static constexpr const char* kNeeds =
      "an input `text` of string[n], and an output `embedding` of floats [n, width]";
  static bool Fits(const Signature& signature);

  explicit EmbeddingsBody(Form form) : form_(form), normalizes_(form == Form::kTei) {}

  // Gives the model's name, which may be empty.
  absl::StatusOr<std::string> Read(HttpRequest& request, const Limits& limits);
  // Sets the call's inputs and outputs, for a model that fits.
  absl::Status Fill(const Signature& signature, InferCall& call);
  absl::StatusOr<HttpResponse> Encode(std::string_view model, const InferReply& reply) const;

 private:
  std::string_view InputKey() const;
  absl::Status ReadField(std::string_view key, JsonValue value, std::string& model);
  absl::Status ReadInput(JsonValue value);
  absl::Status ReadComparison(JsonValue value);
  absl::Status ReadFormats(JsonValue value);
  absl::Status AppendRows(const Tensor& all, std::string_view format, std::string& json) const;
  absl::Status CheckWidth(int64_t width) const;

  Form form_;
  std::string texts_;
  int64_t count_ = 0;
  bool are_token_ids_ = false;  // Each text is then its ids, with spaces between.
  bool compares_ = false;       // The first text with each of the others.
  std::set<std::string> formats_;
  std::string prompt_name_;
  std::string input_type_;
  Truncation truncation_;
  bool normalizes_;
  std::optional<int64_t> dimensions_;
};

}  // namespace aotiserve
