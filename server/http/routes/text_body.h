// What the bodies that embed and that rerank share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/http/message.h"
#include "server/http/routes/json_reader.h"

namespace aotiserve {

bool TakesText(const Signature& signature, std::string_view name, size_t rank);
// Whether a request with only those inputs is complete.
bool NeedsOnly(const Signature& signature, std::initializer_list<std::string_view> names);
// The output of that name, or else the only one beside `token_count`. Null unless it holds floats.
const TensorSpec* FindResult(const Signature& signature, std::string_view name);

// A 0-d string.
NamedTensor TextInput(std::string name, std::string_view text);
// Asks for that output, and then for `token_count` if the model has it.
void AskFor(const TensorSpec& result, const Signature& signature, InferCall& call);
// The sum of the reply's `token_count`, or 0.
int64_t CountTokens(const InferReply& reply);

// Gives `read` each field of an object that is not null.
absl::Status ReadGivenFields(JsonValue object, std::string_view what,
                             absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read);
// The same for a request's body, which it frees.
absl::Status ReadTextBody(HttpRequest& request, const Limits& limits,
                          absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read);
absl::Status ReadText(JsonValue value, std::string_view key, std::string& text);
// One of a list's texts. `what` is the list's name.
absl::StatusOr<std::string_view> ReadItem(JsonValue value, std::string_view what, int64_t position);
absl::Status ReadFlag(JsonValue value, std::string_view key, bool& flag);
absl::Status ReadCount(JsonValue value, std::string_view key, std::optional<int64_t>& count);

// For a field that no route reads. It refuses those with which other servers change the answer.
absl::Status SkipUnlessItMatters(JsonValue value, std::string_view key);

// What to do with a text that is too long, in the words of any of the usual clients.
class Truncation {
 public:
  static bool IsKey(std::string_view key);
  absl::Status Read(JsonValue value, std::string_view key);
  // Adds the input `truncate`, unless the model may cut a text as it usually does.
  absl::Status AddTo(const Signature& signature, std::vector<NamedTensor>& inputs) const;

 private:
  bool is_allowed_ = true;
  std::string side_;  // "left", "right", or empty for the model's own.
};

}  // namespace aotiserve
