// Reads one model's config.pbtxt. docs/triton.md lists what becomes of each setting.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

inline constexpr std::string_view kPlatform = "torch_aoti";

// An entry for each version that the config serves, of the `versions` that stand beside `file`. The
// model is named after its folder. Errors name the file.
absl::StatusOr<std::vector<ModelConfig>> ParseTritonConfig(const std::string& text,
                                                           const std::filesystem::path& file,
                                                           const std::set<int64_t>& versions);

}  // namespace aotiserve
