// Hashes files, and holds a model's files to the checksums in its Triton config.
#pragma once

#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

// In lower-case hex, as sha256sum prints it.
absl::StatusOr<std::string> Sha256Of(const std::filesystem::path& file);

// Reads each file of `config.md5_checksums`, and names the first that differs or is missing.
absl::Status VerifyChecksums(const ModelConfig& config);

}  // namespace aotiserve
