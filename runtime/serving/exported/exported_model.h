// The servable for a model from the hub, or for a folder that `aotiserve export` wrote.
#pragma once

#include "runtime/lifecycle/registry.h"

namespace aotiserve {

// The folder's models load into a registry of their own, so clients see only the outermost one.
// `factory_for` gives what builds them, taking their steps from that registry.
absl::StatusOr<LoadedModel> LoadExportedModel(
    const ModelConfig& entry, const ServerConfig& server, std::shared_ptr<ModelMetrics> metrics,
    absl::FunctionRef<ServableFactory(const Registry&)> factory_for, std::stop_token stop);

}  // namespace aotiserve
