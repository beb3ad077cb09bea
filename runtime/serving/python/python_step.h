// The servable for a Python function: its worker processes, and the queue that feeds them.
#pragma once

#include "runtime/serving/servable.h"

namespace aotiserve {

// Errors name the file or the manifest's line. Several threads may call this at once.
absl::StatusOr<LoadedModel> LoadPythonStep(const ModelConfig& config, const ServerConfig& server,
                                           std::shared_ptr<ModelMetrics> metrics,
                                           std::stop_token stop);

}  // namespace aotiserve
