#include "config/triton/agents.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

absl::Status AddChecksum(std::string_view key, std::string_view value, Checksums& checksums) {
  constexpr std::string_view kPrefix = "MD5:";
  if (!absl::StartsWithIgnoreCase(key, kPrefix) || !IsPrintable(key)) {
    return absl::InvalidArgumentError(R"(write "MD5:" and a file, as in "MD5:1/model.pt2")");
  }
  const fs::path file = fs::path(key.substr(kPrefix.size())).lexically_normal();
  if (file.empty() || file.is_absolute() || *file.begin() == "..") {
    return absl::InvalidArgumentError(
        R"(name a file inside the model's folder, as in "MD5:1/model.pt2")");
  }
  if (value.size() != 32 || !std::ranges::all_of(value, absl::ascii_isxdigit)) {
    return Invalid("its value must be the 32 hex digits that md5sum prints, not ", Quote(value));
  }
  const std::string md5 = absl::AsciiStrToLower(value);
  if (checksums.emplace(file, md5).first->second == md5) return absl::OkStatus();
  return absl::InvalidArgumentError("that file has two different checksums; keep one");
}

}  // namespace

absl::StatusOr<Checksums> ReadChecksums(const inference::ModelRepositoryAgents& agents) {
  Checksums checksums;
  for (const auto& agent : agents.agents()) {
    if (agent.name() != "checksum") {
      return Invalid("the repository agent ", Quote(agent.name()),
                     R"( is not supported, and only "checksum" is; )",
                     "do its work before the server starts, and remove it");
    }
    // In order, or the error could differ between two readings, which --watch takes for a change.
    const std::map<std::string, std::string> parameters(agent.parameters().begin(),
                                                        agent.parameters().end());
    for (const auto& [key, value] : parameters) {
      RETURN_IF_ERROR(
          WithContext(absl::StrCat("checksum ", Quote(key)), AddChecksum(key, value, checksums)));
    }
  }
  return checksums;
}

Checksums ChecksumsFor(int64_t version, const std::set<int64_t>& served, const Checksums& all,
                       const fs::path& folder) {
  Checksums own;
  for (const auto& [file, md5] : all) {
    const std::string top = *file.begin();
    int64_t owner = 0;
    const bool is_version = absl::SimpleAtoi(top, &owner) && top == absl::StrCat(owner);
    if (!is_version || owner == version || !served.contains(owner)) own[folder / file] = md5;
  }
  return own;
}

}  // namespace aotiserve
