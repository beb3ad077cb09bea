// Gives one model's scheduler a clock, a lock and threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <absl/functional/function_ref.h>

#include "runtime/batching/mutex.h"
#include "runtime/batching/scheduler.h"
#include "runtime/executor/executor.h"

namespace aotiserve {

// Each executor has a thread that takes the next batch whenever it is free, so a batch forms at the
// last moment and no thread waits for a single request. One more thread expires requests while the
// others are busy. Thread-safe.
class Batcher {
 public:
  // `signature` and `observer` must outlive this. `padding_hint` is logged once, unless it is
  // empty, if differing shapes keep requests apart.
  Batcher(const Signature& signature, BatchLimits limits,
          std::vector<std::unique_ptr<Executor>> executors, BatchObserver& observer,
          std::string padding_hint = "");
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() { Drain(); }

  // Completes `request` on another thread, or at once if it is refused.
  Ticket Submit(Request request);
  // Completes that request now if it still waits, and does nothing otherwise.
  void Cancel(Ticket ticket);

  // Refuses new requests, and returns when all others are complete. One caller at a time.
  void Drain();

 private:
  // Calls `change` under the lock, and then completes the requests that it settled.
  void Update(absl::FunctionRef<void(Scheduler&)> change);
  void Work(Executor& executor);
  void ExpireRequests(const std::stop_token& stop);

  const Signature& signature_;
  BatchObserver& observer_;
  const std::string padding_hint_;
  std::atomic<int64_t> batches_kept_apart_ = 0;

  Mutex mutex_;
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  absl::Time timer_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();  // When the expirer wakes.
  std::condition_variable_any work_changed_;
  std::condition_variable_any timer_changed_;

  std::vector<std::jthread> workers_;
  std::jthread expirer_;
};

}  // namespace aotiserve
