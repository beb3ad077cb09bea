// Holds a model's files to the checksums in its Triton config.
#pragma once

#include <absl/status/status.h>

#include "config/manifest.h"

namespace aotiserve {

// Reads each file of `config.md5_checksums`, and names the first that differs or is missing.
absl::Status VerifyChecksums(const ModelConfig& config);

}  // namespace aotiserve
