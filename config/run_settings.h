// The keys of a manifest's entry that say how a model runs, and not what it is.
#pragma once

#include <vector>

#include "config/manifest.h"
#include "config/yaml_value.h"

namespace aotiserve {

// Each changes only what its key names. They borrow `model` and `package`.
std::vector<YamlValue::Field> RunSettingsOf(ModelConfig& model, PackageConfig& package);

}  // namespace aotiserve
