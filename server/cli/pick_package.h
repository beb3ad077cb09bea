// Finds the one package that `inspect` or `tune` is to work on.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

struct PickedPackage {
  ModelConfig config;
  std::string entry;  // The name of the manifest's entry that takes its settings.
};

// `wanted` names an entry, or a package within an export. It may be empty if there is one package.
// A model from the hub is exported first.
absl::StatusOr<PickedPackage> PickPackage(const Manifest& manifest, const std::string& wanted);

}  // namespace aotiserve
