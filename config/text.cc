#include "config/text.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <re2/re2.h>

namespace aotiserve {
namespace {

constexpr size_t kLongestQuote = 120;
constexpr size_t kMostChoicesShown = 16;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char from : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool same = absl::ascii_tolower(from) == absl::ascii_tolower(b[j]);
      const size_t best = std::min({diagonal + (same ? 0 : 1), row[j] + 1, row[j + 1] + 1});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

}  // namespace

// In blocks, since a pipe or a device has no size to ask for.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& file, size_t most_mib) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return absl::NotFoundError(std::generic_category().message(errno));
  std::string text;
  for (std::array<char, 65536> block{}; stream.read(block.data(), block.size()).gcount() > 0;) {
    text.append(block.data(), stream.gcount());
    if (text.size() > most_mib << 20) {
      return absl::OutOfRangeError(absl::StrCat("this file may be ", most_mib, " MiB at most"));
    }
  }
  if (stream.bad()) return absl::NotFoundError(std::generic_category().message(errno));
  return text;
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  return absl::StripPrefix(text, "\xef\xbb\xbf");
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

bool IsPrintable(std::string_view text) {
  static const LazyRE2 kPrintableUtf8 = {R"(\PC*)"};
  return RE2::FullMatch(text, *kPrintableUtf8);
}

std::string Quote(std::string_view text) {
  const std::string_view head = text.substr(0, kLongestQuote);
  const std::string escaped = IsPrintable(head)
                                  ? absl::StrReplaceAll(head, {{"\\", "\\\\"}, {"\"", "\\\""}})
                                  : absl::CHexEscape(head);
  return absl::StrCat("\"", escaped, head.size() < text.size() ? "\"..." : "\"");
}

std::string Choices(std::span<const std::string> choices) {
  if (choices.empty()) return "there is none to choose from";
  std::string list;
  for (const std::string& choice : choices.first(std::min(choices.size(), kMostChoicesShown))) {
    absl::StrAppend(&list, list.empty() ? "" : ", ", Quote(choice));
  }
  return absl::StrCat("choose from ", list, choices.size() > kMostChoicesShown ? ", ..." : "");
}

std::string Suggest(std::string_view word, std::span<const std::string> choices) {
  word = word.substr(0, kLongestQuote);
  const auto distance = [&](const std::string& choice) { return EditDistance(word, choice); };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest == choices.end() || distance(*nearest) > 1 + word.size() / 4) return Choices(choices);
  return absl::StrCat("did you mean ", Quote(*nearest), "?");
}

absl::Status WithContext(std::string_view context, const absl::Status& status) {
  absl::Status longer(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& value) { longer.SetPayload(type, value); });
  return longer;
}

constexpr std::string_view kPrivateCause = "aotiserve/private_cause";

absl::Status WithPrivateCause(absl::Status status, std::string_view cause) {
  status.SetPayload(kPrivateCause, absl::Cord(cause));
  return status;
}

std::optional<std::string> PrivateCauseOf(const absl::Status& status) {
  const std::optional<absl::Cord> cause = status.GetPayload(kPrivateCause);
  return cause ? std::optional(std::string(*cause)) : std::nullopt;
}

}  // namespace aotiserve
