// Tells from a model's past runs whether a request can meet its deadline. It refuses only on
// evidence: a size that has not been timed is taken to be as quick as a smaller one that has. It
// reads no clock. Not thread-safe.
#pragma once

#include <utility>

#include "runtime/batching/job_queue.h"
#include "runtime/batching/run_times.h"

namespace aotiserve {

class Forecast {
 public:
  // `signature` must outlive this.
  explicit Forecast(const Signature& signature);

  void OnRun(RunSize size, absl::Duration took) { run_times_.Record(Filled(size), took); }
  // Notes how long a free instance has waited for its turn on a thread.
  void OnTurn(absl::Duration waited) { turn_waits_ = {turn_waits_.second, waited}; }

  absl::Duration LeastTime(RunSize size) const { return run_times_.AtLeast(Filled(size)); }
  // Nothing until enough runs of that size have been timed.
  std::optional<absl::Duration> UsualTime(RunSize size) const;
  // Sets the job's costs, for the rows that it has left.
  void Estimate(Job& job) const;

  // For a job as it arrives. `busy` is the time that the running batches still take, added up.
  bool CanAdmit(const Job& job, const JobQueue& queue, absl::Duration busy, int instances,
                absl::Time now);
  // For a job of `queue` whose turn has come.
  bool CanStart(const Job& job, const JobQueue& queue, int instances, absl::Time now) const;
  // Whether a batch that grows to `grown` still ends within `time_left`.
  bool MayGrow(RunSize size, RunSize grown, absl::Duration time_left) const;
  // How long `queue` may wait for a fuller batch, for the sake of its tightest deadline.
  absl::Time LatestStart(const JobQueue& queue, int instances) const;

 private:
  RunSize Filled(RunSize size) const;
  absl::Duration Guess(RunSize size) const { return run_times_.Guess(Filled(size)); }

  const Dim* const rows_;  // Null if the model has none.
  RunTimes run_times_;
  std::pair<absl::Duration, absl::Duration> turn_waits_;  // The last two.
  absl::Time last_refusal_ = absl::InfinitePast();
};

}  // namespace aotiserve
