// Gives one model's scheduler a clock, a lock and threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <absl/functional/function_ref.h>

#include "runtime/base/mutex.h"
#include "runtime/batching/audit.h"
#include "runtime/batching/run_batch.h"
#include "runtime/batching/scheduler.h"

namespace aotiserve {

// Each executor has a thread that takes the next batch whenever it is free, so a batch forms at the
// last moment. No thread blocks while a request waits. One more thread expires requests while the
// others are busy. Thread-safe.
class Batcher {
 public:
  struct Options {
    BatchLimits limits;
    Audit::Options audit;
    // When a run counts as hung, where no worker can be killed for it.
    absl::Duration hung_after = absl::InfiniteDuration();
    std::string padding_hint;  // Logged once, if differing shapes keep requests apart.
    // Completes a batch's requests, so that the instance can go on to its next batch. Without this,
    // and for a batch of one request, the instance's own thread completes them.
    Dispatch dispatch;
    // Called on each executor's own thread, one at a time, before the constructor returns.
    std::function<void(Executor&)> prepare;
  };

  // Requests batch by the signature `batched`. One that cannot runs alone, as it was sent, if that
  // fits `compiled`. Both signatures, and what `context` refers to, must outlive this.
  Batcher(const Signature& batched, const Signature& compiled, const RunContext& context,
          Options options, std::vector<std::unique_ptr<Executor>> executors);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  // Returns once every request is complete.
  ~Batcher();

  // Completes `request` on another thread, or at once if it is refused.
  Ticket Submit(Request request);
  // Completes that request now if it still waits, and does nothing otherwise.
  void Cancel(Ticket ticket);
  Health health();
  // From now on, no request waits for a fuller batch.
  void Drain();

 private:
  // Whether a request can batch. If so, its dims become those of `batched_`.
  bool BindForBatching(ValidInputs& inputs) const;
  // Calls `change` under the lock, and then completes the jobs that have finished.
  void Update(absl::FunctionRef<void(Scheduler&)> change);
  void Work(Executor& executor);
  // Returns once `executor` can run, or false if the batcher is being destroyed.
  bool AwaitRestart(Executor& executor);
  void CountInstance(int change);
  void ExpireRequests(const std::stop_token& stop);

  const Signature& batched_;
  const Signature& compiled_;
  const RunContext context_;
  const Options options_;
  const std::vector<std::unique_ptr<Executor>> executors_;
  std::optional<Audit> audit_;
  std::atomic<bool> failed_audit_ = false;
  std::atomic<bool> device_lost_ = false;
  std::atomic<int64_t> batches_kept_apart_ = 0;

  Mutex mutex_;
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  absl::Time timer_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();  // When the expirer wakes.
  int dispatched_ ABSL_GUARDED_BY(mutex_) = 0;  // Tasks that have not finished.
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  Condition work_changed_;
  std::condition_variable_any timer_changed_;
  std::condition_variable_any ending_changed_;
  std::condition_variable_any dispatch_ended_;

  std::vector<std::jthread> threads_;
  std::jthread expirer_;
};

}  // namespace aotiserve
