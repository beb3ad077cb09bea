#include "server/api/account.h"

#include <algorithm>
#include <random>
#include <ranges>

#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

// A caller's only call gives way to nothing larger, since a size is only what a client has
// declared.
constexpr int64_t kSmallRequest = 256 << 10;

absl::Status StalledWhileWanted() {
  return absl::ResourceExhaustedError(
      "the call had stalled, and others needed its room; send requests and read replies promptly");
}

}  // namespace

CallerId NewCallerId() {
  thread_local std::random_device random;
  return std::uniform_int_distribution<CallerId>()(random);
}

Account::Account(const Limits& limits, Dispatch dispatch)
    : limits_(limits), dispatch_(std::move(dispatch)) {
  // The transport's limits are the wider ones, so that a request that is refused reaches the API,
  // which can name its model.
  Amounts& most = totals_.limits;
  most[kOpenCalls] = limits.max_concurrent_streams + limits.max_connections;
  most[kTransferBytes] = limits.max_queue_bytes + int64_t{2} * limits.max_message_size +
                         kOverhead * std::max(limits.max_concurrent_streams, 1024);
  most[kRequestBytes] = limits.max_queue_bytes;
  most[kRequests] = limits.max_concurrent_streams;
  most[kReplyBytes] = limits.max_queue_bytes + limits.max_output_size;
}

std::shared_ptr<Account::Call> Account::Open(CallerId caller, OnDrop on_drop) {
  return std::make_shared<Call>(shared_from_this(), caller, std::move(on_drop));
}

Account::Totals Account::totals() const {
  const MutexLock lock(mutex_);
  return totals_;
}

absl::Status Account::NoRoom(Limit limit) const {
  return absl::ResourceExhaustedError(
      limit == kRequests || limit == kOpenCalls
          ? absl::StrCat("the server is full, at max_concurrent_streams of ",
                         limits_.max_concurrent_streams, "; retry later")
          : absl::StrCat("the server has no room for ", limit == kReplyBytes ? "its reply" : "it",
                         " within its max_queue_bytes of ", limits_.max_queue_bytes,
                         "; retry later"));
}

void Account::Add(Call& call, Limit limit, int64_t amount) {
  if (amount == 0) return;
  Caller& caller = callers_[call.caller_];
  if (call.held_ == Amounts{}) call.among_calls_ = caller.calls.insert(caller.calls.end(), &call);
  call.held_[limit] += amount;
  caller.held[limit] += amount;
  totals_.held[limit] += amount;
  if (call.held_ != Amounts{}) return;
  if (call.among_stalled_) stalled_.erase(*std::exchange(call.among_stalled_, std::nullopt));
  caller.calls.erase(call.among_calls_);
  ForgetIfIdle(call.caller_);
}

void Account::ForgetIfIdle(CallerId caller) {
  const auto found = callers_.find(caller);
  if (found->second.calls.empty() && found->second.waiters.empty()) callers_.erase(found);
}

bool Account::MakeRoom(Call& asker, Limit limit, int64_t amount) {
  if (asker.held_[limit] + amount > totals_.limits[limit]) return false;
  while (totals_.held[limit] + amount > totals_.limits[limit]) {
    const auto stalled = std::ranges::find_if(
        stalled_, [&](const Call* call) { return call != &asker && call->held_[limit] > 0; });
    if (stalled != stalled_.end()) {
      Drop(**stalled, DropReason::kStalled, StalledWhileWanted());
    } else if (Call* excess = FindExcess(asker, limit, amount)) {
      Drop(*excess, DropReason::kOverShare, NoRoom(limit));
    } else {
      return false;
    }
  }
  return true;
}

Account::Call* Account::FindExcess(const Call& asker, Limit limit, int64_t amount) const {
  const auto own = callers_.find(asker.caller_);
  int64_t most = amount + (own != callers_.end() ? own->second.held[limit] : 0);
  const Caller* largest = nullptr;
  for (const auto& [id, caller] : callers_) {
    if (caller.held[limit] <= most || (caller.calls.size() == 1 && amount > kSmallRequest)) {
      continue;
    }
    most = caller.held[limit];
    largest = &caller;
  }
  if (largest == nullptr) return nullptr;
  return *std::ranges::find_if(largest->calls | std::views::reverse,
                               [&](const Call* call) { return call->held_[limit] > 0; });
}

void Account::Drop(Call& call, DropReason reason, absl::Status why) {
  if (std::exchange(call.dropped_, true)) return;
  ++totals_.dropped[static_cast<size_t>(reason)];
  if (call.among_stalled_ && call.held_[kReplyBytes] > 0) {
    callers_.at(call.caller_).leaves_unread = true;
  }
  for (const Limit limit : {kOpenCalls, kTransferBytes, kRequestBytes, kRequests, kReplyBytes}) {
    Add(call, limit, -call.held_[limit]);
  }
  dispatch_([on_drop = std::move(call.on_drop_), why = std::move(why)]() mutable {
    LogFailedRequest("", why, {});
    on_drop(why);
  });
}

// A caller leaves as much free as it takes, so that there is room for the next one.
bool Account::HasRoomForReply(CallerId caller, int64_t bytes) const {
  const auto own = callers_.find(caller);
  int64_t held = 0;
  // Those who do not read count as one caller who holds everything.
  if (own != callers_.end()) {
    held = (own->second.leaves_unread ? totals_.held : own->second.held)[kReplyBytes];
  }
  const int64_t left = totals_.limits[kReplyBytes] - totals_.held[kReplyBytes] - bytes;
  if (held == 0) {
    return left >= 0;
  }
  // Or busy callers would never leave enough at once for a large reply.
  const auto has_nothing = [&](CallerId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return callers_.at(id).held[kReplyBytes] == 0 && !callers_.at(id).leaves_unread;
  };
  return left >= held + bytes && std::ranges::none_of(waiting_callers_, has_nothing);
}

void Account::WakeWaiters() {
  const auto rank = [](const Caller& caller) {
    return std::tuple(caller.leaves_unread, caller.held[kReplyBytes], caller.waits_since);
  };
  while (!waiting_callers_.empty()) {
    Caller* next = nullptr;
    for (const CallerId id : waiting_callers_) {
      Caller& caller = callers_.at(id);
      if (!HasRoomForReply(id, caller.waiters.begin()->second.bytes)) continue;
      if (next == nullptr || rank(caller) < rank(*next)) next = &caller;
    }
    if (next == nullptr) return;
    next->waits_since = next_serial_++;
    const auto first = next->waiters.begin();
    Waiter waiter = TakeWaiter(first->second.call->caller_, first->first);
    Charge room(waiter.call, kReplyBytes);
    if (!waiter.call->dropped_) Add(*waiter.call, kReplyBytes, room.amount_ = waiter.bytes);
    dispatch_([waiter = std::move(waiter), room = std::move(room)]() mutable {
      room.amount() > 0 ? waiter.on_room(std::move(room)) : waiter.on_room(CallerHasLeft());
    });
  }
}

Account::Waiter Account::TakeWaiter(CallerId caller, uint64_t id) {
  std::map<uint64_t, Waiter>& waiters = callers_.at(caller).waiters;
  Waiter waiter = std::move(waiters.extract(id).mapped());
  --totals_.waiting;
  if (waiters.empty()) waiting_callers_.erase(caller);
  ForgetIfIdle(caller);
  return waiter;
}

void Account::Call::SetStalled(bool stalled) {
  Account& account = *account_;
  const MutexLock lock(account.mutex_);
  if (!stalled && among_stalled_) {
    account.stalled_.erase(*std::exchange(among_stalled_, std::nullopt));
  }
  if (!stalled || held_ == Amounts{}) {
    return;
  }
  if (!among_stalled_) {
    among_stalled_ = account.stalled_.insert(account.stalled_.end(), this);
  }
  const bool others_wait =
      account.waiting_callers_.size() > account.waiting_callers_.count(caller_);
  if (!others_wait || held_[kReplyBytes] == 0) return;
  account.Drop(*this, DropReason::kStalled, StalledWhileWanted());
  account.WakeWaiters();
}

void Account::Call::Drop(DropReason reason, absl::Status why) {
  const MutexLock lock(account_->mutex_);
  account_->Drop(*this, reason, std::move(why));
  account_->WakeWaiters();
}

std::optional<Account::Charge> Account::Call::ReserveReply(int64_t bytes) {
  Charge room(shared_from_this(), kReplyBytes);
  if (bytes <= kOverhead / 2) return room;
  Account& account = *account_;
  const MutexLock lock(account.mutex_);
  // In order, or a stream's later replies could take the room that an earlier one waits for.
  if (account.waiting_callers_.contains(caller_) || !account.HasRoomForReply(caller_, bytes)) {
    return std::nullopt;
  }
  if (!dropped_) account.Add(*this, kReplyBytes, room.amount_ = bytes);
  return room;
}

uint64_t Account::Call::WaitForReplyRoom(int64_t bytes, OnRoom on_room) {
  Account& account = *account_;
  const MutexLock lock(account.mutex_);
  const uint64_t id = account.next_serial_++;
  Caller& caller = account.callers_[caller_];
  if (caller.waiters.empty()) caller.waits_since = id;
  caller.waiters[id] = {shared_from_this(), bytes, std::move(on_room)};
  account.waiting_callers_.insert(caller_);
  ++account.totals_.waiting;
  account.WakeWaiters();
  return id;
}

void Account::Call::StopWaiting(uint64_t id) {
  Account& account = *account_;
  const MutexLock lock(account.mutex_);
  const auto own = account.callers_.find(caller_);
  if (own == account.callers_.end() || !own->second.waiters.contains(id)) return;
  account.dispatch_(
      [waiter = account.TakeWaiter(caller_, id)]() mutable { waiter.on_room(CallerHasLeft()); });
  account.WakeWaiters();
}

absl::Status Account::Charge::Resize(int64_t amount) {
  if (amount == amount_) return absl::OkStatus();
  Account& account = *call_->account_;
  const MutexLock lock(account.mutex_);
  const int64_t more = amount - amount_;
  if (call_->dropped_) {
    amount_ = 0;
    return more < 0 ? absl::OkStatus() : CallerHasLeft();
  }
  if (limit_ == kReplyBytes && amount == 0 && !call_->among_stalled_) {
    account.callers_.at(call_->caller_).leaves_unread = false;
  }
  const int64_t replies = account.totals_.held[kReplyBytes];
  const bool fits = more < 0 || account.MakeRoom(*call_, limit_, more);
  if (fits) {
    account.Add(*call_, limit_, more);
    amount_ = amount;
  }
  if (account.totals_.held[kReplyBytes] < replies) account.WakeWaiters();
  return fits ? absl::OkStatus() : account.NoRoom(limit_);
}

}  // namespace aotiserve
