// Gives one model's scheduler a clock, a lock and turns on the threads that models share.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "runtime/base/alarm.h"
#include "runtime/base/mutex.h"
#include "runtime/batching/audit.h"
#include "runtime/batching/instance.h"
#include "runtime/batching/run_batch.h"
#include "runtime/batching/scheduler.h"

namespace aotiserve {

// While requests wait, a free instance asks for a turn on a thread. It takes its batch only when
// the turn starts, so a batch forms at the last moment. No thread blocks while a request waits.
// Thread-safe.
class Batcher {
 public:
  enum class RunsOn : uint8_t {
    kSharedPool,
    // Likewise, but a batch that takes less time than changing threads is worth runs through
    // `dispatch`. Its executors must never block.
    kDispatchIfQuick,
    kOwnThreads,  // One for each instance.
  };

  struct Options {
    BatchLimits limits;
    Audit::Options audit;
    // When a run counts as hung, where no worker can be killed for it.
    absl::Duration hung_after = absl::InfiniteDuration();
    std::string padding_hint;  // Logged once, if differing shapes keep requests apart.
    // Completes a batch's requests, so that the instance can go on to its next batch. Without this,
    // and for a batch of one request, the thread that ran the batch completes them.
    Dispatch dispatch;
    RunsOn runs_on = RunsOn::kSharedPool;
    int cores = 0;    // Of the CPU, that a run keeps busy. With 0 it waits for no other model.
    int threads = 0;  // As in the manifest.
    // Called for each executor in a turn, one at a time, before the constructor returns.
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
  // Calls `change` under the lock, calls a free instance if requests wait, and then completes the
  // jobs that have finished.
  void Update(absl::FunctionRef<void(Scheduler&)> change, bool may_dispatch = true);
  // Null if there is no need, or none is free.
  Instance* CallInstance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RingBy(absl::Time time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnAlarm();

  // Each task must have been counted in `tasks_`.
  void OnPool(Instance& instance, RunPool::Turn task);
  void OnDispatch(auto task);
  void EndTask();

  RunPool::TurnEnd TakeTurn(Instance& instance, bool on_pool);
  RunPool::TurnEnd Run(Instance& instance, Batch batch, bool on_pool);
  // Restarts or shrinks an instance that is not free, and then frees it unless it is down.
  void Maintain(Instance& instance);

  const Signature& batched_;
  const Signature& compiled_;
  const RunContext context_;
  const Options options_;
  const std::shared_ptr<RunPool::Member> member_;
  std::vector<Instance> instances_;
  std::optional<Audit> audit_;
  std::atomic<bool> failed_audit_ = false;
  std::atomic<bool> device_lost_ = false;
  std::atomic<bool> quick_ = false;  // The next turn goes through `dispatch`.
  std::atomic<int64_t> batches_kept_apart_ = 0;

  Mutex mutex_;
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  std::vector<Instance*> free_ ABSL_GUARDED_BY(mutex_);
  std::vector<Instance*> down_ ABSL_GUARDED_BY(mutex_);
  // Since when an instance has been on its way to the queue, if one is.
  std::optional<absl::Time> called_at_ ABSL_GUARDED_BY(mutex_);
  bool held_ ABSL_GUARDED_BY(mutex_) = false;  // This very update has found no batch ready.
  int tasks_ ABSL_GUARDED_BY(mutex_) = 0;      // Those on other threads that have not finished.
  absl::Time alarm_at_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  Condition tasks_ended_;
  Alarm alarm_;
};

}  // namespace aotiserve
