#include "server/api/api_keys.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "config/text.h"
#include "runtime/base/hash.h"

namespace aotiserve {

absl::StatusOr<ApiKeys> ApiKeys::Load(const std::filesystem::path& file) {
  ApiKeys keys;
  if (!file.empty()) keys.state_ = std::make_shared<State>(file);
  RETURN_IF_ERROR(keys.Reload());
  return keys;
}

absl::Status ApiKeys::Reload() const {
  if (!are_needed()) return absl::OkStatus();
  const std::string context = "the API key file " + Quote(state_->file.string());
  const absl::StatusOr<std::string> read = ReadFile(state_->file, /*most_mib=*/1);
  absl::Status status = read.ok() ? absl::OkStatus() : WithContext(context, read.status());
  const std::string text = read.value_or("");
  std::set<std::string> hashes;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(WithoutByteOrderMark(text), '\n')) {
    ++number;
    const std::string_view key = absl::StripAsciiWhitespace(line);
    if (!std::ranges::all_of(key, absl::ascii_isgraph)) {
      status.Update(
          Invalid(context, ": line ", number, " must hold one key, in ASCII and without spaces"));
    } else if (!key.empty()) {
      hashes.insert(Sha256Of(key));
    }
  }
  if (hashes.empty()) status.Update(absl::InvalidArgumentError(context + " holds no key"));
  const MutexLock lock(state_->mutex);
  state_->hashes = std::move(hashes);
  return status;
}

// The time that it takes to compare hashes says nothing of a key.
absl::StatusOr<std::string_view> ApiKeys::Check(std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!are_needed()) return "";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs an API key; send it in the header `Authorization: Bearer KEY`");
  }
  const std::string_view key = absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
  const std::string hash = Sha256Of(key);
  const MutexLock lock(state_->mutex);
  if (!state_->hashes.contains(hash)) return absl::UnauthenticatedError("the API key is wrong");
  return key;
}

}  // namespace aotiserve
