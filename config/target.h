// Turns the path on the command line into a manifest.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

// `target` is a manifest, a package (.pt2 or .so), or a folder. A folder stands for its
// manifest.yaml, or else for the .pt2 files in it. A package is named after its file, unless
// it is the only one and `lone_name` is given.
Manifest ManifestFor(const std::filesystem::path& target, std::string_view lone_name = "");

// What a folder holds, in order and without hidden names.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& folder);

// The text of a manifest or a config, of 1 MiB at most.
absl::StatusOr<std::string> ReadSettings(const std::filesystem::path& file);

}  // namespace aotiserve
