// Queues one model's requests and runs them in batches.
#pragma once

#include <condition_variable>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "runtime/batching/batch_queue.h"
#include "runtime/batching/mutex.h"
#include "runtime/executor/executor.h"

namespace aotiserve {

// Called from any thread, at times under the batcher's lock, so each call must be quick.
class BatchObserver {
 public:
  virtual ~BatchObserver() = default;
  virtual void OnQueueDepth(int64_t requests) = 0;
  virtual void OnDequeued(absl::Duration waited) = 0;
  virtual void OnRun(int64_t rows, absl::Duration took) = 0;
};

// Each executor has a thread that takes the next batch whenever it is free, so a batch forms at the
// last moment and no thread waits for a single request. Thread-safe.
class Batcher {
 public:
  // `signature` and `observer` must outlive this.
  Batcher(const Signature& signature, BatchLimits limits,
          std::vector<std::unique_ptr<Executor>> executors, BatchObserver& observer);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() { Drain(); }

  // Completes `request` on an executor's thread, or at once if it is refused.
  void Submit(Request request);

  // Refuses new requests, and returns when all others are complete. One caller at a time.
  void Drain();

 private:
  // Nothing once it has drained.
  std::optional<Batch> WaitForBatch();
  void Run(Executor& executor, std::span<Request> batch);

  const Signature& signature_;
  const int64_t max_queue_;
  BatchObserver& observer_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  BatchQueue queue_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;

  std::vector<std::jthread> threads_;
};

}  // namespace aotiserve
