// Reads the `sequence_batching` of a Triton config.
#pragma once

#include <filesystem>

#include <absl/status/status.h>

#include "config/manifest.h"
#include "inference/model_config.pb.h"

namespace aotiserve {

// Sets the model's `sequences`. A config lists its controls and states apart from its other
// tensors, so this also adds an entry for each to the model's inputs and outputs, which must be
// read already.
absl::Status ReadSequenceBatching(const inference::ModelConfig& config,
                                  const std::filesystem::path& file, ModelConfig& model);

}  // namespace aotiserve
