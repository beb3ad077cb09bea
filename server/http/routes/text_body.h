// What the bodies of /v1/embeddings and /v1/rerank share.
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

// Gives `read` each field of the body that is not null, and frees the body.
absl::Status ReadTextBody(HttpRequest& request, const Limits& limits,
                          absl::FunctionRef<absl::Status(std::string_view, JsonValue)> read);
absl::Status ReadText(JsonValue value, std::string_view key, std::string& text);
absl::Status ReadCount(JsonValue value, std::string_view key, std::optional<int64_t>& count);

}  // namespace aotiserve
