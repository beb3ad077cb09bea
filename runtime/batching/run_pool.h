// The threads that run the models' batches. They start when they are needed and end when they are
// not, so an idle model has none.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/functional/any_invocable.h>

#include "runtime/base/alarm.h"
#include "runtime/base/mutex.h"
#include "runtime/batching/turn_order.h"

namespace aotiserve {

// A TurnOrder decides when each turn starts. Thread-safe.
class RunPool {
 public:
  enum class TurnEnd : uint8_t {
    kNoBatch,
    kBatch,
    kBatchAndMore,  // It is to run again, in a later turn.
  };
  using Turn = absl::AnyInvocable<TurnEnd()>;  // It may block.

  // One model. Only its pool may use it.
  struct Member {
    TurnOrder::Share share;
    // Torch fixes a number of helpers for each thread, so only models with the same `threads`
    // share one.
    int threads = 0;
  };

  // The one that all models share, for the cores of this process.
  static RunPool& Shared();
  // One that runs everything on the same thread.
  static std::unique_ptr<RunPool> OfOneThread();

  RunPool(int cores, size_t most_threads, absl::Duration most_idle);
  // No turn may be waiting.
  ~RunPool();

  void Post(std::shared_ptr<Member> member, Turn turn);
  // Ends the idle threads now, and the others after their turns. A library may stay mapped until
  // all the threads that ran it have ended.
  void RenewThreads();

 private:
  struct Work {
    std::shared_ptr<Member> member;
    Turn turn;
  };
  using Waiting = std::map<TurnOrder::Id, Work>;
  using Started = Waiting::node_type;
  struct Thread {
    int threads = 0;
    bool retired = false;
    Started work;
    Condition changed;
    std::jthread handle;
  };
  using Woken = absl::InlinedVector<std::shared_ptr<Thread>, 2>;

  // Calls `change` under the lock, and then starts the turns that may start.
  void Update(auto change);
  // An idle thread, or a new one. Null if none can start.
  std::shared_ptr<Thread> FindThread(int threads) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RetireAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Serve(Thread& self);
  // Empty if the thread is to end.
  Started AwaitWork(Thread& self);

  const size_t most_threads_;
  const absl::Duration most_idle_;

  Mutex mutex_;
  TurnOrder order_ ABSL_GUARDED_BY(mutex_);
  Waiting waiting_ ABSL_GUARDED_BY(mutex_);
  std::list<Started> threadless_ ABSL_GUARDED_BY(mutex_);
  std::map<Thread*, std::shared_ptr<Thread>> threads_ ABSL_GUARDED_BY(mutex_);
  std::vector<Thread*> idle_ ABSL_GUARDED_BY(mutex_);  // The last has the warmest caches.
  Alarm alarm_;
};

}  // namespace aotiserve
