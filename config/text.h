// The helpers for text: files of it, and messages that hold what a user or a client chose.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

namespace aotiserve {

// The bytes of a file. OUT_OF_RANGE if there are over `most_mib` MiB of them.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& file, size_t most_mib);

// Editors on Windows put that mark before a file's text.
std::string_view WithoutByteOrderMark(std::string_view text);

// INVALID_ARGUMENT, with the parts joined as its message.
absl::Status Invalid(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// "1 instance", or "2 instances".
std::string Counted(int64_t count, std::string_view noun);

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
