// A pipeline can load only after its steps.
#pragma once

#include <span>
#include <vector>

#include "config/manifest.h"

namespace aotiserve {

// The models in waves, such that a pipeline's steps are in earlier waves. The versions of a name
// stay together. Pipelines that hang on a cycle come last, with their `problem` set.
std::vector<std::vector<ModelConfig>> InLoadOrder(std::span<const ModelConfig> models);

// Where a pipeline has several versions, a step that names no version takes the pipeline's, if it
// has that one.
void PairVersions(std::vector<ModelConfig>& models);

}  // namespace aotiserve
