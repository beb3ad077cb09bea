// Turns the path on the command line into a manifest.
#pragma once

#include <filesystem>

#include "config/manifest.h"

namespace aotiserve {

// `target` is a manifest, a package (.pt2 or .so), or a folder. A folder stands for its
// manifest.yaml, or else for the .pt2 files in it. A package is named after its file.
Manifest ManifestFor(const std::filesystem::path& target);

}  // namespace aotiserve
