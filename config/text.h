// Puts text that a user or a client chose into a message.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

// Whether `text` is UTF-8 with no control character.
bool IsPrintable(std::string_view text);

// `text` in double quotes, escaped and cut short, so that it cannot forge or flood a log line.
std::string Quote(std::string_view text);

// `choose from "a", "b"`, cut short.
std::string Choices(std::span<const std::string> choices);

// What to write in place of `word`: `did you mean "x"?` if a choice is close, else the choices.
std::string Suggest(std::string_view word, std::span<const std::string> choices);

// `status` with "`context`: " before its message. OK stays OK.
absl::Status WithContext(std::string_view context, const absl::Status& status);

// Adds a text that may hold a secret. It goes to the log, and never to a client.
absl::Status WithPrivateCause(absl::Status status, std::string_view cause);
std::optional<std::string> PrivateCauseOf(const absl::Status& status);

}  // namespace aotiserve
