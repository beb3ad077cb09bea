// The servable that joins other models under one name.
#pragma once

#include "runtime/serving/servable.h"

namespace aotiserve {

// Its steps must be loaded. It keeps none of them alive between requests, so each can be reloaded:
// a request finds them all as it arrives. `max_output_size` is the limit for each step's outputs.
absl::StatusOr<LoadedModel> LoadPipeline(const ModelConfig& config, ModelFinder find,
                                         int64_t max_output_size,
                                         std::shared_ptr<ModelMetrics> metrics);

}  // namespace aotiserve
