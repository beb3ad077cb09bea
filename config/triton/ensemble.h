// Reads a Triton ensemble's steps as a pipeline's.
#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"
#include "inference/model_config.pb.h"

namespace aotiserve {

// An ensemble lists its steps in any order. Here each comes after those that feed it.
absl::StatusOr<std::vector<StepConfig>> ReadEnsemble(const inference::ModelEnsembling& ensemble);

}  // namespace aotiserve
