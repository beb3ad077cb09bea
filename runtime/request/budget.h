// The budget counts all that the server holds for its callers, from the first byte of a request to
// the last byte of its reply.
//
//   auto call = budget->Open(caller, [](const absl::Status& why) { ...end the call... });
//   Budget::Charge upload(call, Budget::kTransferBytes);
//   RETURN_IF_ERROR(upload.Resize(declared_size));  // It is given back with `upload`.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>

#include <absl/container/node_hash_map.h>
#include <absl/functional/any_invocable.h>

#include "config/manifest.h"
#include "runtime/base/mutex.h"
#include "runtime/request/caller.h"

namespace aotiserve {

// Runs a task soon, on another thread.
using Dispatch = std::function<void(absl::AnyInvocable<void()>)>;

inline absl::Status CallerHasLeft() { return absl::CancelledError("its caller has left"); }

// RESOURCE_EXHAUSTED for something that is over a limit by itself, so that no retry helps.
absl::Status TooLarge(std::string_view message);
bool IsTooLarge(const absl::Status& status);

// When there is too little, stalled calls give way first, and then the caller who holds the most.
// It seldom comes to that, since no caller takes more memory than it leaves free. Thread-safe.
class Budget : public std::enable_shared_from_this<Budget> {
 public:
  enum Limit : uint8_t {
    kOpenCalls,      // Of any kind, be they idle or not.
    kRequests,       // Those that wait or run.
    kTransferBytes,  // Requests as they were sent, until they are answered.
    kRequestBytes,   // Decoded requests that wait or run.
    kResultBytes,    // Tensors between steps, and replies until they are read.
    kMemory,         // All those bytes, with a request counted once.
  };
  using Amounts = std::array<int64_t, kMemory + 1>;  // By Limit.

  enum class DropReason : uint8_t { kTooLarge, kNoRoom, kOverShare, kStalled, kTimedOut };
  struct Totals {
    Amounts limits{};
    Amounts held{};
    int64_t waiting = 0;               // Requests whose results have no room yet.
    std::array<int64_t, 5> dropped{};  // By DropReason.
  };

  // Each request is charged this much of kTransferBytes beside its own, which covers a reply of up
  // to this size.
  static constexpr int64_t kOverhead = 4096;

  class Call;
  class Charge;
  class Results;
  using OnDrop = absl::AnyInvocable<void(const absl::Status&)>;

  // Every callback runs through `dispatch`, which must not run it at once.
  Budget(const Limits& limits, Dispatch dispatch);

  // Unless the manifest sets max_memory, it follows the memory that the models leave free.
  void FitInto(int64_t free_bytes);
  // `on_drop` must end the call and free what it holds, which is no longer counted by then.
  std::shared_ptr<Call> Open(Caller caller, OnDrop on_drop);
  Totals totals() const;

 private:
  struct Holder {
    Amounts held{};
    std::list<Call*> calls;          // Those that hold anything, oldest first.
    std::set<uint64_t> not_reading;  // Connections that have lost a reply, and read none since.
  };

  void Add(Call& call, Limit limit, int64_t amount) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t Free(Limit limit) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t HeldBy(const Call& call, Limit limit) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Call* FindExcess(const Call& asker, Limit limit, int64_t wanted) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // These give whether that much is then free.
  bool DropStalled(const Call& asker, Limit limit, int64_t wanted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MakeRoom(const Call& asker, Limit limit, int64_t wanted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AdmitBytes(const Call& call, Limit limit, int64_t bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drop(Call& call, DropReason reason, absl::Status why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status NoRoom(Limit limit) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Limits limits_;
  const Dispatch dispatch_;
  std::atomic<uint64_t> next_serial_ = 0;
  mutable Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
  absl::node_hash_map<CallerId, Holder> holders_ ABSL_GUARDED_BY(mutex_);
  std::list<Call*> stalled_ ABSL_GUARDED_BY(mutex_);  // Those that hold anything, longest first.
  std::set<uint64_t> reserving_ ABSL_GUARDED_BY(mutex_);  // The Results that have asked for room.
};

// One call's part of the budget. A stream of requests is one call.
class Budget::Call {
 public:
  Call(std::shared_ptr<Budget> budget, Caller caller, OnDrop on_drop)
      : budget_(std::move(budget)), caller_(caller), on_drop_(std::move(on_drop)) {}

  // Only the call's handler uses these two. A gRPC call is counted before its headers are decoded.
  const Caller& caller() const { return caller_; }
  void SetCaller(Caller caller);

  // A call is stalled while the server waits for its client. Say so again for as long as it is.
  void SetStalled(bool stalled);
  void Drop(DropReason reason, absl::Status why);

 private:
  friend class Budget;
  friend class Charge;
  friend class Results;

  const std::shared_ptr<Budget> budget_;
  // The budget's mutex guards these.
  Caller caller_;
  OnDrop on_drop_;
  bool has_new_caller_ = false;
  bool dropped_ = false;
  Amounts held_{};
  std::list<Call*>::iterator among_calls_;  // While it holds anything.
  std::optional<std::list<Call*>::iterator> among_stalled_;
};

// What a call takes as it arrives, and holds for the life of this. One thread at a time.
class Budget::Charge {
 public:
  Charge(std::shared_ptr<Call> call, Limit limit) : call_(std::move(call)), limit_(limit) {}
  Charge(Charge&& other) noexcept
      : call_(std::move(other.call_)),
        limit_(other.limit_),
        amount_(std::exchange(other.amount_, 0)) {}
  Charge& operator=(Charge&&) = delete;
  ~Charge() { Resize(0).IgnoreError(); }

  // RESOURCE_EXHAUSTED, with nothing changed, if it grows and no room can be made.
  absl::Status Resize(int64_t amount);
  int64_t amount() const { return amount_; }

 private:
  std::shared_ptr<Call> call_;
  Limit limit_;
  int64_t amount_ = 0;
};

// The memory of one request's results. A request is never refused for it, but waits in its queue
// until Reserve succeeds. The steps of a pipeline may call Reserve and Add at the same time.
class Budget::Results {
 public:
  // Its reply takes `expansion` bytes for each byte of the tensors.
  explicit Results(std::shared_ptr<Call> call, int expansion = 1);
  Results(Results&& other) noexcept;
  Results& operator=(Results&&) = delete;
  ~Results();

  // Takes room for what a run is about to make. Ask for 0 if only the run can tell.
  bool Reserve(int64_t bytes);
  // Counts memory that exists already.
  void Add(int64_t bytes);
  // Once the reply is encoded. Only a large one for which nothing was reserved can find no room.
  absl::Status SetReplySize(int64_t bytes);
  // An error if results of that size could never fit.
  absl::Status CheckSize(double bytes) const;

 private:
  void Grow(int64_t bytes) ABSL_NO_THREAD_SAFETY_ANALYSIS;  // Under the budget's mutex.

  std::shared_ptr<Call> call_;
  int expansion_;
  uint64_t serial_;  // Its place in the order of arrival.
  int64_t amount_ = 0;
  bool has_asked_ = false;
  bool waits_ = false;
};

}  // namespace aotiserve
