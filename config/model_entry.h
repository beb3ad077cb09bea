// Reads one entry of a manifest's `models`.
#pragma once

#include <filesystem>

#include "config/manifest.h"
#include "config/yaml_value.h"

namespace aotiserve {

// Relative paths start at `folder`.
ModelConfig ReadModel(const YamlValue& value, const std::filesystem::path& folder);

}  // namespace aotiserve
