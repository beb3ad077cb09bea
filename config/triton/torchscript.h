// Tells the owner of a TorchScript model how to make a package of it.
#pragma once

#include <absl/status/status.h>

#include "config/manifest.h"

namespace aotiserve {

// Whether the package of `model` is missing, and TorchScript's model.pt stands in its place.
bool HasOnlyTorchScript(const ModelConfig& model);

// An error that ends in a Python script, which is written for the inputs and the files of `model`.
absl::Status AskForExport(const ModelConfig& model);

}  // namespace aotiserve
