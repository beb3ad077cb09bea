#include "runtime/request/budget.h"

#include <algorithm>
#include <ranges>

#include <absl/container/flat_hash_map.h>
#include <absl/status/status_macros.h>
#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "runtime/telemetry/log.h"

namespace aotiserve {
namespace {

// A request of up to this size may use the memory that larger ones must leave free.
constexpr int64_t kSmallRequest = 256 << 10;
constexpr int64_t kLeastMemory = 64 << 20;
constexpr std::string_view kTooLarge = "aotiserve/too_large";

bool IsBytes(Budget::Limit limit) { return limit >= Budget::kTransferBytes; }

// A request's decoded bytes take the place of those that were sent, so they do not count twice.
int64_t MemoryAdded(Budget::Amounts held, Budget::Limit limit, int64_t amount) {
  held[limit] += amount;
  return std::max(held[Budget::kTransferBytes], held[Budget::kRequestBytes]) +
         held[Budget::kResultBytes] - held[Budget::kMemory];
}

// A request exists twice while it is decoded, and a reply while it is encoded.
absl::Status CheckHalf(std::string_view what, double bytes, int64_t max_memory) {
  if (2 * bytes <= static_cast<double>(max_memory)) return absl::OkStatus();
  return TooLarge(
      absl::StrFormat("%s would take %.0f bytes, which is over half of the server's "
                      "max_memory of %d",
                      what, bytes, max_memory));
}

}  // namespace

absl::Status TooLarge(std::string_view message) {
  absl::Status status = absl::ResourceExhaustedError(message);
  status.SetPayload(kTooLarge, absl::Cord());
  return status;
}

bool IsTooLarge(const absl::Status& status) { return status.GetPayload(kTooLarge).has_value(); }

Budget::Budget(const Limits& limits, Dispatch dispatch)
    : limits_(limits), dispatch_(std::move(dispatch)) {
  // The transport's limits are the wider ones, so that a request that is refused reaches the API,
  // which can name its model.
  Amounts& most = totals_.limits;
  most[kOpenCalls] = limits.max_concurrent_streams + limits.max_connections;
  most[kRequests] = limits.max_concurrent_streams;
  most[kTransferBytes] = limits.max_queue_bytes + int64_t{2} * limits.max_message_size +
                         kOverhead * std::max(limits.max_concurrent_streams, 1024);
  most[kRequestBytes] = limits.max_queue_bytes;
  most[kResultBytes] = limits.max_queue_bytes + limits.max_output_size;
  most[kMemory] =
      limits.max_memory.value_or(most[kTransferBytes] + most[kRequestBytes] + most[kResultBytes]);
}

void Budget::FitInto(int64_t free_bytes) {
  const MutexLock lock(mutex_);
  // Under load, what is free says little: an upload is counted before its bytes have come.
  if (limits_.max_memory || totals_.held[kMemory] > totals_.limits[kMemory] / 16) return;
  // The rest is for what no caller holds: the runs themselves, and copies while they are made.
  totals_.limits[kMemory] = std::max(free_bytes / 3 * 2, kLeastMemory);
}

std::shared_ptr<Budget::Call> Budget::Open(Caller caller, OnDrop on_drop) {
  return std::make_shared<Call>(shared_from_this(), caller, std::move(on_drop));
}

Budget::Totals Budget::totals() const {
  const MutexLock lock(mutex_);
  return totals_;
}

absl::Status Budget::NoRoom(Limit limit) const {
  const std::string why =
      !IsBytes(limit)
          ? absl::StrCat("is full, at max_concurrent_streams of ", limits_.max_concurrent_streams)
      : limit == kMemory
          ? absl::StrCat("has no room for it within its max_memory of ", totals_.limits[kMemory])
          : absl::StrCat("has no room for it within its max_queue_bytes of ",
                         limits_.max_queue_bytes);
  return absl::ResourceExhaustedError(absl::StrCat("the server ", why, "; retry later"));
}

void Budget::Add(Call& call, Limit limit, int64_t amount) {
  if (amount == 0) return;
  Holder& holder = holders_[call.caller_.id];
  if (call.held_ == Amounts{}) call.among_calls_ = holder.calls.insert(holder.calls.end(), &call);
  const int64_t memory = MemoryAdded(call.held_, limit, amount);
  for (Amounts* held : {&call.held_, &holder.held, &totals_.held}) {
    (*held)[limit] += amount;
    (*held)[kMemory] += memory;
  }
  if (call.held_ != Amounts{}) return;
  if (call.among_stalled_) stalled_.erase(*std::exchange(call.among_stalled_, std::nullopt));
  holder.calls.erase(call.among_calls_);
  if (holder.calls.empty()) holders_.erase(call.caller_.id);
}

int64_t Budget::Free(Limit limit) const { return totals_.limits[limit] - totals_.held[limit]; }

int64_t Budget::HeldBy(const Call& call, Limit limit) const {
  const auto holder = holders_.find(call.caller_.id);
  return holder != holders_.end() ? holder->second.held[limit] : 0;
}

// The asker's own stalled calls go too, since behind a proxy they are other clients'.
bool Budget::DropStalled(const Call& asker, Limit limit, int64_t wanted) {
  while (Free(limit) < wanted) {
    const auto stalled = std::ranges::find_if(
        stalled_, [&](const Call* call) { return call != &asker && call->held_[limit] > 0; });
    if (stalled == stalled_.end()) return false;
    Drop(**stalled, DropReason::kStalled,
         absl::ResourceExhaustedError("the call had stalled, and others needed its room; send "
                                      "requests and read replies promptly"));
  }
  return true;
}

Budget::Call* Budget::FindExcess(const Call& asker, Limit limit, int64_t wanted) const {
  const std::optional<CallerId> largest = WhoGivesWay(
      holders_, [&](const Holder& one) { return one.held[limit]; }, asker.caller_.id, wanted);
  const auto holder = holders_.find(largest.value_or(asker.caller_.id));
  if (holder == holders_.end()) return nullptr;
  std::vector<Call*> calls;  // The newest first.
  absl::flat_hash_map<uint64_t, int64_t> by_connection;
  for (Call* call : holder->second.calls | std::views::reverse) {
    if (call->held_[limit] == 0) continue;
    calls.push_back(call);
    by_connection[call->caller_.connection] += call->held_[limit];
    if (calls.size() == kCallsCompared) break;
  }
  if (!largest) {
    const std::optional<uint64_t> connection =
        WhoGivesWay(by_connection, std::identity(), asker.caller_.connection, wanted);
    std::erase_if(calls, [&](const Call* call) { return call->caller_.connection != connection; });
  }
  // A large size is only what a client has declared, so it costs nobody their only call.
  if (calls.size() <= (wanted > kSmallRequest ? 1 : 0)) return nullptr;
  return std::ranges::max(calls, {}, [&](const Call* call) { return call->held_[limit]; });
}

bool Budget::MakeRoom(const Call& asker, Limit limit, int64_t wanted) {
  if (asker.held_[limit] + wanted > totals_.limits[limit]) return false;
  while (!DropStalled(asker, limit, wanted)) {
    Call* excess = FindExcess(asker, limit, wanted);
    if (excess == nullptr) return false;
    Drop(*excess, DropReason::kOverShare, NoRoom(limit));
  }
  return true;
}

absl::Status Budget::AdmitBytes(const Call& call, Limit limit, int64_t bytes) {
  const int64_t most = totals_.limits[kMemory];
  const int64_t added = MemoryAdded(call.held_, limit, bytes);
  if (bytes <= kSmallRequest) {
    // It gets in even while results fill the memory, and then waits for room in a queue.
    const int64_t requests = totals_.held[kMemory] - totals_.held[kResultBytes];
    const bool fits = added == 0 || requests + added <= most / 8 || MakeRoom(call, kMemory, added);
    return fits ? absl::OkStatus() : NoRoom(kMemory);
  }
  RETURN_IF_ERROR(CheckHalf("the request", static_cast<double>(bytes), most));
  // A large one must leave as much free as its caller's other requests take. It is judged once, as
  // soon as its caller is known, so that an upload which has begun can finish.
  const int64_t own = call.held_[kMemory] - call.held_[kResultBytes];
  const int64_t others = HeldBy(call, kMemory) - HeldBy(call, kResultBytes) - own;
  const bool is_judged = (limit == kTransferBytes || call.has_new_caller_) && others > 0;
  const bool fits = is_judged ? DropStalled(call, kMemory, added + others)
                              : added == 0 || MakeRoom(call, kMemory, added);
  return fits ? absl::OkStatus() : NoRoom(kMemory);
}

void Budget::Drop(Call& call, DropReason reason, absl::Status why) {
  if (std::exchange(call.dropped_, true)) return;
  ++totals_.dropped[static_cast<size_t>(reason)];
  if (call.among_stalled_ && call.held_[kResultBytes] > 0) {
    holders_.at(call.caller_.id).not_reading.insert(call.caller_.connection);
  }
  for (uint8_t limit = 0; limit < kMemory; ++limit) Add(call, Limit{limit}, -call.held_[limit]);
  dispatch_([on_drop = std::move(call.on_drop_), why = std::move(why)]() mutable {
    LogFailedRequest("", why, {});
    on_drop(why);
  });
}

void Budget::Call::SetCaller(Caller caller) {
  const MutexLock lock(budget_->mutex_);
  const Amounts held = held_;
  for (uint8_t limit = 0; limit < kMemory; ++limit) budget_->Add(*this, Limit{limit}, -held[limit]);
  caller_ = caller;
  has_new_caller_ = true;
  for (uint8_t limit = 0; limit < kMemory; ++limit) budget_->Add(*this, Limit{limit}, held[limit]);
}

void Budget::Call::SetStalled(bool stalled) {
  Budget& budget = *budget_;
  const MutexLock lock(budget.mutex_);
  if (!stalled && among_stalled_) budget.stalled_.erase(*std::exchange(among_stalled_, {}));
  if (stalled && !among_stalled_ && held_ != Amounts{}) {
    among_stalled_ = budget.stalled_.insert(budget.stalled_.end(), this);
  }
}

void Budget::Call::Drop(DropReason reason, absl::Status why) {
  const MutexLock lock(budget_->mutex_);
  budget_->Drop(*this, reason, std::move(why));
}

absl::Status Budget::Charge::Resize(int64_t amount) {
  if (amount == amount_) return absl::OkStatus();
  Call& call = *call_;
  Budget& budget = *call.budget_;
  const MutexLock lock(budget.mutex_);
  const int64_t more = amount - amount_;
  if (call.dropped_) {
    amount_ = 0;
    return more < 0 ? absl::OkStatus() : CallerHasLeft();
  }
  if (more > 0 && !budget.MakeRoom(call, limit_, more)) return budget.NoRoom(limit_);
  if (more > 0 && IsBytes(limit_)) {
    RETURN_IF_ERROR(budget.AdmitBytes(call, limit_, more));
  }
  budget.Add(call, limit_, more);
  amount_ = amount;
  return absl::OkStatus();
}

Budget::Results::Results(std::shared_ptr<Call> call, int expansion)
    : call_(std::move(call)), expansion_(expansion), serial_(call_->budget_->next_serial_++) {}

Budget::Results::Results(Results&& other) noexcept
    : call_(std::move(other.call_)),
      expansion_(other.expansion_),
      serial_(other.serial_),
      amount_(std::exchange(other.amount_, 0)),
      has_asked_(std::exchange(other.has_asked_, false)),
      waits_(std::exchange(other.waits_, false)) {}

Budget::Results::~Results() {
  if (!has_asked_ && amount_ == 0) return;
  Budget& budget = *call_->budget_;
  const MutexLock lock(budget.mutex_);
  if (amount_ > 0 && !call_->dropped_ && !call_->among_stalled_) {
    budget.holders_.at(call_->caller_.id).not_reading.erase(call_->caller_.connection);
  }
  Grow(-amount_);
  budget.reserving_.erase(serial_);
  budget.totals_.waiting -= static_cast<int>(waits_);
}

bool Budget::Results::Reserve(int64_t bytes) {
  Budget& budget = *call_->budget_;
  const MutexLock lock(budget.mutex_);
  if (!std::exchange(has_asked_, true)) budget.reserving_.insert(serial_);
  // It leaves as much free as its caller's other results take. A small one leaves half of that, and
  // so passes its caller's large ones. One that holds a large result goes on, to give that back.
  const int64_t wanted = bytes * expansion_;
  const auto has_room = [&](Limit limit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(budget.mutex_) {
    const int64_t others =
        amount_ > kSmallRequest ? 0 : budget.HeldBy(*call_, kResultBytes) - amount_;
    return budget.DropStalled(*call_, limit,
                              wanted + (bytes > kSmallRequest ? others : others / 2));
  };
  // Or a proxy's clients would wait while each of one client's large replies is made and dropped.
  const auto would_be_read = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(budget.mutex_) {
    const auto holder = budget.holders_.find(call_->caller_.id);
    return bytes <= kSmallRequest || holder == budget.holders_.end() ||
           !holder->second.not_reading.contains(call_->caller_.connection);
  };
  // The oldest request always goes on. Otherwise pipelines that each hold a step's result could
  // all wait for one another, and a large reply could wait for ever behind small ones.
  const bool may_run = call_->dropped_ ||
                       (has_room(kResultBytes) && has_room(kMemory) && would_be_read()) ||
                       serial_ == *budget.reserving_.begin();
  budget.totals_.waiting += static_cast<int>(!may_run) - static_cast<int>(waits_);
  waits_ = !may_run;
  if (may_run) Grow(wanted);
  return may_run;
}

void Budget::Results::Add(int64_t bytes) {
  const MutexLock lock(call_->budget_->mutex_);
  Grow(bytes);
}

absl::Status Budget::Results::SetReplySize(int64_t bytes) {
  const int64_t more = std::max<int64_t>(bytes - kOverhead, 0) - amount_;
  if (more == 0) return absl::OkStatus();
  Budget& budget = *call_->budget_;
  const MutexLock lock(budget.mutex_);
  for (const Limit limit : {kResultBytes, kMemory}) {
    if (has_asked_ || more <= 2 * kOverhead) break;
    if (!budget.MakeRoom(*call_, limit, more)) return budget.NoRoom(limit);
  }
  Grow(more);
  return absl::OkStatus();
}

absl::Status Budget::Results::CheckSize(double bytes) const {
  if (bytes <= kSmallRequest) return absl::OkStatus();
  return CheckHalf("its outputs", bytes, call_->budget_->totals().limits[kMemory]);
}

void Budget::Results::Grow(int64_t bytes) {
  if (call_->dropped_) return;
  call_->budget_->Add(*call_, kResultBytes, bytes);
  amount_ += bytes;
}

}  // namespace aotiserve
