// An exported folder has a manifest of its own, with one outermost model and that model's steps.
#pragma once

#include <filesystem>
#include <string_view>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

// A model from the Hugging Face Hub is written as hf:ID or hf:ID@REVISION.
inline constexpr std::string_view kHubPrefix = "hf:";

// The folder's models as `entry` serves them. The outermost has the entry's name, and the others'
// names start with that. All have its version, and its settings win over their own.
absl::StatusOr<std::vector<ModelConfig>> ReadExport(const ModelConfig& entry,
                                                    const std::filesystem::path& folder);

}  // namespace aotiserve
