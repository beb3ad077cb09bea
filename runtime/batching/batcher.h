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

#include "runtime/batching/run_batch.h"
#include "runtime/batching/scheduler.h"
#include "runtime/executor/executor.h"
#include "runtime/executor/mutex.h"

namespace aotiserve {

enum class Health : uint8_t {
  kServing,
  kDown,  // No worker can be started, for now.
  kLost,  // It takes a new process: a device has failed in this one, or a run hangs.
};

// Runs a task soon, on another thread.
using Dispatch = std::function<void(absl::AnyInvocable<void()>)>;

// Each executor has a thread that takes the next batch whenever it is free, so a batch forms at the
// last moment and no thread waits for a single request. One more thread expires requests while the
// others are busy. Thread-safe.
class Batcher {
 public:
  struct Options {
    BatchLimits limits;
    // When a run counts as hung, where no worker can be killed for it.
    absl::Duration hung_after = absl::InfiniteDuration();
    std::string padding_hint;  // Logged once, if differing shapes keep requests apart.
    // Where a batch's requests are completed, so that its instance can go on to the next. Without
    // it, and for a lone request, that is the instance's thread.
    Dispatch dispatch;
    // Called on each executor's own thread, one at a time, before the constructor returns.
    std::function<void(Executor&)> prepare;
  };

  // What `context` refers to must outlive this.
  Batcher(const RunContext& context, Options options,
          std::vector<std::unique_ptr<Executor>> executors);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() { Drain(); }

  // Completes `request` on another thread, or at once if it is refused.
  Ticket Submit(Request request);
  // Completes that request now if it still waits, and does nothing otherwise.
  void Cancel(Ticket ticket);

  Health health();

  // Refuses new requests, and stops waiting for fuller batches.
  void Close();
  // Closes, and returns when all requests are complete. One caller at a time.
  void Drain();

 private:
  // Calls `change` under the lock, and then completes the requests that it settled.
  void Update(absl::FunctionRef<void(Scheduler&)> change);
  void Work(Executor& executor);
  // Returns once `executor` can run, or false if this drains first.
  bool AwaitRevival(Executor& executor);
  void CountInstance(int change);
  void ExpireRequests(const std::stop_token& stop);

  const RunContext context_;
  const Options options_;
  const std::vector<std::unique_ptr<Executor>> executors_;
  std::atomic<bool> device_lost_ = false;
  std::atomic<int64_t> batches_kept_apart_ = 0;

  Mutex mutex_;
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  absl::Time timer_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();  // When the expirer wakes.
  int dispatched_ ABSL_GUARDED_BY(mutex_) = 0;  // Tasks that have not finished.
  Condition work_changed_;
  std::condition_variable_any timer_changed_;
  std::condition_variable_any closed_;
  std::condition_variable_any dispatch_ended_;

  std::vector<std::jthread> threads_;
  std::jthread expirer_;
};

}  // namespace aotiserve
