// The servable that joins other models under one name.
#pragma once

#include "runtime/serving/servable.h"

namespace aotiserve {

// `steps` are the models of `config.steps`. The pipeline keeps them even once they are replaced, so
// a new tokenizer never feeds an old package. `max_output_size` is the limit for each one's
// outputs.
absl::StatusOr<LoadedModel> LoadPipeline(const ModelConfig& config,
                                         std::vector<std::shared_ptr<const LoadedModel>> steps,
                                         int64_t max_output_size,
                                         std::shared_ptr<ModelMetrics> metrics);

}  // namespace aotiserve
