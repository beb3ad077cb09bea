// The servable for an AOTInductor package: its instances, and the batcher that feeds them.
#pragma once

#include "runtime/serving/servable.h"

namespace aotiserve {

// Analyses the package, loads it on its devices and warms it up. Errors name the file. Batches are
// completed through `dispatch`, which may be null. Several threads may call this at once.
absl::StatusOr<LoadedModel> LoadCompiledModel(const ModelConfig& config, const ServerConfig& server,
                                              std::shared_ptr<ModelMetrics> metrics,
                                              Dispatch dispatch, std::stop_token stop);

}  // namespace aotiserve
