// Turns the path on the command line into a manifest.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

// `target` is a manifest, a package (.pt2 or .so), hf:ID or a folder. An exported folder is one
// model. Another stands for its manifest.yaml, or else for the .pt2 files in it. A package is named
// after its file.
Manifest ManifestFor(const std::filesystem::path& target);

// "ORG/NAME", from "hf:ORG/NAME@REVISION".
std::string HubIdIn(std::string_view source);

// The manifest for several targets. Only one of them may have `server` settings of its own.
Manifest Join(std::vector<Manifest> manifests);

// The package that `target` stands for, if it has just one and no manifest.
std::optional<std::filesystem::path> LonePackage(const std::filesystem::path& target);

// What a folder holds, in order and without hidden names.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& folder);

}  // namespace aotiserve
