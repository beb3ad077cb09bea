// Runs one batch on an executor. If the run fails, finds out which requests are at fault.
#pragma once

#include <optional>
#include <vector>

#include "runtime/batching/job.h"
#include "runtime/executor/executor.h"
#include "runtime/telemetry/fault_log.h"

namespace aotiserve {

// What all of a model's batches share.
struct RunContext {
  ModelMetrics& metrics;
  FaultLog& faults;
  bool stateful = false;  // A run may change the model, so no request runs twice.
};

// One run, with no retry.
FailureOr<Outputs> GatherAndRun(Executor& executor, const Signature& signature, Requests requests);

// A batch that fails runs again in parts, so that a piece is blamed only if it fails alone. After a
// crash the suspects go back to the scheduler instead. docs/limits.md gives the rules.
BatchOutcome RunBatch(
    Executor& executor, const RunContext& context, const Batch& batch,
    absl::FunctionRef<void()> on_retry = [] {});

}  // namespace aotiserve
