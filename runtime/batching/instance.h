// One of a model's executors, and what its batcher remembers of it between runs.
#pragma once

#include <algorithm>
#include <memory>

#include "runtime/base/clock.h"
#include "runtime/batching/run_pool.h"
#include "runtime/executor/executor.h"

namespace aotiserve {

// Tells when an instance has had no more use for its largest batch's memory for a while.
class StagingPeak {
 public:
  void Record(int64_t bytes) {
    if (bytes <= kKeptStaging || bytes < peak_ / 2) return;
    peak_ = std::max(peak_, bytes);
    needed_at_ = MonotonicNow();
  }
  bool HasPassed() const { return peak_ > 0 && MonotonicNow() - needed_at_ >= absl::Seconds(2); }

 private:
  int64_t peak_ = 0;
  absl::Time needed_at_;
};

// One thread uses it at a time.
struct Instance {
  std::unique_ptr<Executor> executor;
  std::unique_ptr<RunPool> own_thread;  // Null if it takes turns in the shared pool.
  StagingPeak peak;
  bool crashed = false;  // In its last batch.
  // After its worker has failed to start. The pause is zero while it can run.
  absl::Duration pause;
  absl::Time retry_at;

  bool NeedsUpkeep() const { return peak.HasPassed() || executor->MayBeDead(); }
};

}  // namespace aotiserve
