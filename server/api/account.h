// The account of all that the server holds for its callers, from the first byte of a request to the
// last byte of its reply. docs/limits.md gives the rules.
//
//   auto call = account->Open(connection, [](const absl::Status& why) { ...end the call... });
//   Account::Charge upload(call, Account::kTransferBytes);
//   RETURN_IF_ERROR(upload.Resize(declared_size));  // It is given back with `upload`.
#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include <absl/container/node_hash_map.h>

#include "runtime/base/mutex.h"
#include "runtime/batching/request.h"

namespace aotiserve {

// For a new connection. It is random, so that no client can pass its calls off as another's.
CallerId NewCallerId();

// Any caller may use a whole limit while no other needs it. When one does, stalled calls are
// dropped first, and then the newest calls of whoever holds more than the asker would. Thread-safe.
class Account : public std::enable_shared_from_this<Account> {
 public:
  enum Limit : uint8_t {
    kOpenCalls,      // Of any kind, be they idle or not.
    kTransferBytes,  // Requests as they were sent, until they are answered.
    kRequestBytes,   // Decoded requests that wait or run.
    kRequests,       // Their number.
    kReplyBytes,     // Replies, from before they are computed until they are read.
  };
  using Amounts = std::array<int64_t, 5>;  // By Limit.

  enum class DropReason : uint8_t { kTooLarge, kNoRoom, kOverShare, kStalled, kTimedOut };
  struct Totals {
    Amounts limits{};
    Amounts held{};
    int64_t waiting = 0;
    std::array<int64_t, 5> dropped{};  // By DropReason.
  };

  // Each request is charged this much of kTransferBytes beside its own, which covers a reply of up
  // to this size.
  static constexpr int64_t kOverhead = 4096;

  class Call;
  class Charge;
  using OnDrop = absl::AnyInvocable<void(const absl::Status&)>;
  using OnRoom = absl::AnyInvocable<void(absl::StatusOr<Charge>)>;

  // Every callback runs through `dispatch`, which must not run it at once.
  Account(const Limits& limits, Dispatch dispatch);

  // `on_drop` must end the call and free what it holds, which is no longer counted by then.
  std::shared_ptr<Call> Open(CallerId caller, OnDrop on_drop);
  Totals totals() const;

 private:
  struct Waiter {
    std::shared_ptr<Call> call;
    int64_t bytes;
    OnRoom on_room;
  };
  struct Caller {
    Amounts held{};
    std::list<Call*> calls;  // Those that hold anything, oldest first.
    std::map<uint64_t, Waiter> waiters;
    uint64_t waits_since = 0;    // As a serial number. Room for one waiter sets it anew.
    bool leaves_unread = false;  // It has lost a reply that way, and has not read one since.
  };

  void Add(Call& call, Limit limit, int64_t amount) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MakeRoom(Call& asker, Limit limit, int64_t amount) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Call* FindExcess(const Call& asker, Limit limit, int64_t amount) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drop(Call& call, DropReason reason, absl::Status why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoomForReply(CallerId caller, int64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWaiters() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Waiter TakeWaiter(CallerId caller, uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetIfIdle(CallerId caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status NoRoom(Limit limit) const;

  const Limits limits_;
  const Dispatch dispatch_;
  mutable Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
  absl::node_hash_map<CallerId, Caller> callers_ ABSL_GUARDED_BY(mutex_);
  std::set<CallerId> waiting_callers_ ABSL_GUARDED_BY(mutex_);
  std::list<Call*> stalled_ ABSL_GUARDED_BY(mutex_);  // Those that hold anything, longest first.
  uint64_t next_serial_ ABSL_GUARDED_BY(mutex_) = 0;
};

// One call's part of the account. A stream of requests is one call.
class Account::Call : public std::enable_shared_from_this<Call> {
 public:
  Call(std::shared_ptr<Account> account, CallerId caller, OnDrop on_drop)
      : account_(std::move(account)), caller_(caller), on_drop_(std::move(on_drop)) {}

  CallerId caller() const { return caller_; }
  // A call is stalled while the server waits for its client. Say so again for as long as it is.
  void SetStalled(bool stalled);
  void Drop(DropReason reason, absl::Status why);

  // Room for a reply that has yet to be computed. No call is dropped for it unless it has stalled,
  // so the caller may have to wait. The id is for StopWaiting, which gives `on_room` an error.
  std::optional<Charge> ReserveReply(int64_t bytes);
  uint64_t WaitForReplyRoom(int64_t bytes, OnRoom on_room);
  void StopWaiting(uint64_t id);

 private:
  friend class Account;
  friend class Charge;

  const std::shared_ptr<Account> account_;
  const CallerId caller_;
  // The account's mutex guards these.
  OnDrop on_drop_;
  bool dropped_ = false;
  Amounts held_{};
  std::list<Call*>::iterator among_calls_;  // While it holds anything.
  std::optional<std::list<Call*>::iterator> among_stalled_;
};

// An amount of one limit, which a call holds for the life of this. One thread at a time.
class Account::Charge {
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
  friend class Account;
  friend class Call;

  std::shared_ptr<Call> call_;
  Limit limit_;
  int64_t amount_ = 0;
};

}  // namespace aotiserve
