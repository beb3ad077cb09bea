// Decides which requests are admitted, and when the next batch starts. It owns no thread and reads
// no clock, so a test can replay any schedule. Not thread-safe.
#pragma once

#include <map>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/batching/batch_plan.h"
#include "runtime/telemetry/metrics.h"

namespace aotiserve {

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
  void OnTurn(absl::Duration waited) { forecast_.OnTurn(waited); }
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
    absl::Time expected_end;
    std::vector<Job*> jobs;
  };

  // Notes whether the job is a suspect, and gives the queue that it belongs in.
  JobQueue& Screen(Job& job);
  void Enqueue(std::shared_ptr<Job> job);
  std::shared_ptr<Job> Dequeue(Ticket ticket);
  // The limit that `job` would pass, if any. With `evict`, callers that hold more give way first.
  std::optional<Refusal> MakeRoom(JobQueue& queue, const Job& job, bool evict);
  absl::Duration BusyFor(absl::Time now) const;
  absl::Time HoldUntil() const;
  Batch Start(Job& first, JobQueue& queue, absl::Time now);
  void RetryAlone(Piece& piece);
  void Refuse(const std::shared_ptr<Job>& job, Refusal why);
  void FinishIfOver(const std::shared_ptr<Job>& job);

  const Signature& signature_;
  const BatchLimits limits_;
  bool merges_;
  int instances_;
  ModelMetrics& metrics_;

  JobQueue queue_;
  JobQueue paused_;  // Suspects that must wait. They have limits of their own, to crowd nobody out.
  CrashScreen screen_;
  bool screen_has_changed_ = false;              // Since the waiting jobs were screened.
  absl::Time wanted_at_ = absl::InfinitePast();  // The last time that `queue_` held a job.
  Forecast forecast_;
  std::map<uint64_t, Running> running_;
  std::vector<std::shared_ptr<Job>> finished_;
  Ticket next_ticket_ = 0;
  uint64_t next_batch_ = 0;
  int64_t in_flight_ = 0;
  bool draining_ = false;
};

}  // namespace aotiserve
