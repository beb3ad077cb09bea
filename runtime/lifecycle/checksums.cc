#include "runtime/lifecycle/checksums.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/base/hash.h"

namespace aotiserve {

absl::Status VerifyChecksums(const ModelConfig& config) {
  for (const auto& [file, wanted] : config.md5_checksums) {
    ASSIGN_OR_RETURN(
        const std::string found, Md5OfFile(file),
        WithContext(absl::StrCat(file.string(), " has a checksum in config.pbtxt"), _));
    if (found == wanted) continue;
    return absl::DataLossError(absl::StrCat(
        file.string(), ": its MD5 is ", found, ", but config.pbtxt says ", wanted,
        "; copy the file again, or correct the checksum if the file is meant to be new"));
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
