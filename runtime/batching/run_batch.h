// Takes one batch through an executor.
#pragma once

#include <optional>
#include <vector>

#include "runtime/batching/job.h"
#include "runtime/batching/observer.h"
#include "runtime/executor/executor.h"

namespace aotiserve {

struct BatchOutcome {
  std::vector<Result> results;         // One for each piece.
  std::optional<absl::Duration> took;  // Nothing if the run failed.
};

// A batch that fails is halved and run again, so that a piece is blamed only if it fails alone.
BatchOutcome RunBatch(Executor& executor, const Signature& signature, const Batch& batch,
                      BatchObserver& observer);

}  // namespace aotiserve
