// A pipeline can load only after its steps.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "config/manifest.h"

namespace aotiserve {

// The models in waves, such that a pipeline's steps are in earlier waves. The versions of a name
// stay together. Models from the hub, which may take minutes to export, come after all that do not
// need them. Pipelines that hang on a cycle come last, with their `problem` set.
std::vector<std::vector<ModelConfig>> InLoadOrder(std::span<const ModelConfig> models);

// The names that are no other model's step or route.
std::set<std::string> OutermostNames(std::span<const ModelConfig> models);

// Where a pipeline has several versions, a step that names no version takes the pipeline's, if it
// has that one.
void PairVersions(std::vector<ModelConfig>& models);

}  // namespace aotiserve
