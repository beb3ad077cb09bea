// The servable for an AOTInductor package: its instances, and the batcher that feeds them.
#pragma once

#include "runtime/serving/compiled/analysis.h"
#include "runtime/serving/servable.h"

namespace aotiserve {

// Analyses the package, loads it on its devices, warms it up and checks its known answers. Errors
// name the file. Batches are completed through `dispatch`, which may be null. Several threads may
// call this at once.
absl::StatusOr<LoadedModel> LoadCompiledModel(const ModelConfig& config, const ServerConfig& server,
                                              std::shared_ptr<ModelMetrics> metrics,
                                              Dispatch dispatch, std::stop_token stop);

// The second half of that, for an `analysis` that has a verdict. `config` may differ from the one
// that was analysed in its threads, its delay and a lower batch size. `metrics` must outlive the
// result.
absl::StatusOr<std::unique_ptr<Servable>> StartCompiledModel(
    std::shared_ptr<const Analysis> analysis, const ModelConfig& config, int instances,
    const Limits& limits, ModelMetrics& metrics, Dispatch dispatch);

}  // namespace aotiserve
