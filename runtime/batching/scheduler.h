// Decides which requests are admitted, which run together, and when. docs/batching.md gives the
// rules. It owns no thread and reads no clock, so a test can replay any schedule. Not thread-safe.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/batching/jagged.h"
#include "runtime/batching/job_queue.h"
#include "runtime/batching/run_times.h"
#include "runtime/telemetry/metrics.h"

namespace aotiserve {

struct BatchLimits {
  int64_t max_batch_size = 1;  // In rows, and within the model's bound. 1 if it has no rows.
  absl::Duration max_delay = absl::ZeroDuration();
  int64_t max_queue = 1024;  // In requests.
  int64_t max_queue_bytes = INT64_MAX;
  int64_t max_batch_tokens = INT64_MAX;  // Rows times length. One row always runs.
};

class Scheduler {
 public:
  // Requests merge by `signature`. It and `metrics` must outlive this.
  Scheduler(const Signature& signature, BatchLimits limits, int instances, ModelMetrics& metrics);

  // With a signature of its `own`, which has no rows and outlives this, the request runs alone.
  Ticket Submit(Request request, absl::Time now, const Signature* own = nullptr);
  // Rows that are already running finish first, and are not retried.
  void Cancel(Ticket ticket, absl::Time now);

  // Call Expire by NextExpiry, even while every instance is busy.
  absl::Time NextExpiry() const;
  void Expire(absl::Time now);

  // Notes how long a free instance has waited for its turn on a thread.
  void OnTurn(absl::Duration waited) { turn_waits_ = {turn_waits_.second, waited}; }
  // For a free instance: its next batch, or the time at which to ask again.
  std::variant<Batch, absl::Time> Next(absl::Time now);
  // Notes that a part of `batch` starts to run again.
  void Retry(const Batch& batch, absl::Time now) { running_.at(batch.id).start = now; }
  void Finish(Batch batch, BatchOutcome outcome);
  // Call this after a batch with crashes, once its instance can run again.
  void OnRestarted(absl::Time now) { screen_.OnRestarted(now); }

  // How many instances can run. With none, every request is refused.
  void SetInstances(int count);
  int instances() const { return instances_; }
  // When the oldest run started, or the infinite future.
  absl::Time BusySince() const;

  // From now on, no request waits for a fuller batch.
  void Drain() { draining_ = true; }

  // From now on, the requests that wait run one at a time.
  void StopMerging() { merges_ = false; }

  // The jobs that have a result or an error, each exactly once. Complete them outside any lock.
  std::vector<std::shared_ptr<Job>> TakeFinished() { return std::exchange(finished_, {}); }

  QueueState queue_state() const;

 private:
  struct Running {
    RunSize size;
    absl::Time start;
    absl::Time predicted_end;
    std::vector<Job*> jobs;
  };

  // Sets the job's suspicion, and gives the queue that it belongs in.
  JobQueue& Screen(Job& job);
  void ScreenAgain();
  void RetryAlone(const std::shared_ptr<Job>& job);
  void Enqueue(std::shared_ptr<Job> job);
  std::shared_ptr<Job> Dequeue(Ticket ticket);
  // The limit that `job` would pass, if any. With `evict`, callers that take more give way first.
  std::optional<Refusal> MakeRoom(JobQueue& queue, const Job& job, bool evict);
  absl::Time ReleaseTime(absl::Time now);  // Of the next suspect.

  RunSize Filled(int64_t rows, int64_t row_bytes) const;
  absl::Duration Predict(int64_t rows, int64_t row_bytes) const;
  void Forecast(Job& job) const;
  absl::Duration TimeToServe(const Job& job, absl::Time now) const;
  bool IsTooLate(const Job& job, absl::Time now) const;
  absl::Time HoldUntil() const;
  const Job* FindFullBatch();
  Batch Form(const Job& first, absl::Time now);
  void Refuse(const std::shared_ptr<Job>& job, Refusal why);
  bool FinishIfOver(const std::shared_ptr<Job>& job);

  const Signature& signature_;
  const BatchLimits limits_;
  const JaggedRoom jagged_room_;  // Of an empty batch.
  bool merges_;
  int instances_;
  ModelMetrics& metrics_;

  JobQueue queue_;
  JobQueue suspects_;  // They have limits of their own, so that they crowd out no other job.
  CrashScreen screen_;
  bool rules_changed_ = false;                   // Since the waiting jobs were screened.
  absl::Time wanted_at_ = absl::InfinitePast();  // The last time that `queue_` held a job.
  std::deque<Ticket> arrivals_;  // Those that may have completed a batch during a delay.
  std::map<uint64_t, Running> running_;
  RunTimes run_times_;
  std::pair<absl::Duration, absl::Duration> turn_waits_;  // The last two.
  std::vector<std::shared_ptr<Job>> finished_;
  absl::Time last_overload_ = absl::InfinitePast();
  Ticket next_ticket_ = 0;
  uint64_t next_batch_ = 0;
  int64_t in_flight_ = 0;
  bool draining_ = false;
};

}  // namespace aotiserve
