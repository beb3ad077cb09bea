// Runs a user's Python function in worker processes. runner.py is the other end of the channel.
#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <vector>

#include "runtime/executor/executor.h"
#include "runtime/signature/declared.h"
#include "runtime/telemetry/fault_log.h"
#include "runtime/telemetry/step_metrics.h"

namespace aotiserve {

// One executor for each instance, each with a process of its own. The files are read once, so a
// process that restarts gives the same answers. `declared`, `faults` and `metrics` must outlive the
// executors. `stop` gives up the start.
absl::StatusOr<std::vector<std::unique_ptr<Executor>>> StartPython(
    const ModelConfig& config, const ServerConfig& server, const DeclaredSignature& declared,
    FaultLog& faults, StepMetrics& metrics, std::stop_token stop);

}  // namespace aotiserve
