#include "server/api/api_keys.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "config/target.h"
#include "config/text.h"
#include "runtime/base/hash.h"

namespace aotiserve {

absl::StatusOr<ApiKeys> ApiKeys::Load(const std::filesystem::path& file) {
  ApiKeys keys;
  if (file.empty()) return keys;
  const std::string context = "the API key file " + Quote(file.string());
  ASSIGN_OR_RETURN(const std::string text, ReadSettings(file), WithContext(context, _));
  int number = 0;
  for (const std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    ++number;
    const std::string_view key = absl::StripAsciiWhitespace(line);
    if (!std::ranges::all_of(key, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(absl::StrCat(
          context, ": line ", number, " must hold one key, in ASCII and without spaces"));
    }
    if (!key.empty()) keys.hashes_.insert(Sha256Of(key));
  }
  if (keys.are_needed()) return keys;
  return absl::InvalidArgumentError(context + " holds no key");
}

// The time that it takes to compare hashes says nothing of a key.
absl::Status ApiKeys::Check(std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!are_needed()) return absl::OkStatus();
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs an API key; send it in the header `Authorization: Bearer KEY`");
  }
  const std::string_view key = absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
  return hashes_.contains(Sha256Of(key)) ? absl::OkStatus()
                                         : absl::UnauthenticatedError("the API key is wrong");
}

}  // namespace aotiserve
