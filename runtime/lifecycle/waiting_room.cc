#include "runtime/lifecycle/waiting_room.h"

namespace aotiserve {

std::function<void()> WaitingRoom::Add(ModelId model, absl::Time deadline, Resume resume) {
  uint64_t serial = 0;
  bool closed = false;
  {
    const MutexLock lock(mutex_);
    serial = ++arrivals_;
    closed = closed_;
    waiters_.push_back({std::move(model), deadline, serial, std::move(resume)});
  }
  closed ? Close() : on_arrival_();
  return [known = weak_from_this(), serial] {
    if (const auto self = known.lock()) {
      self->ResumeIf([&](const Waiter& one) { return one.serial == serial; }, CallerHasLeft());
    }
  };
}

std::optional<ModelId> WaitingRoom::First() const {
  const MutexLock lock(mutex_);
  return waiters_.empty() ? std::nullopt : std::optional(waiters_.front().model);
}

void WaitingRoom::Release(const ModelId& model, const absl::Status& status) {
  ResumeIf([&](const Waiter& one) { return one.model == model; }, status);
}

void WaitingRoom::DropExpired() {
  ResumeIf([now = MonotonicNow()](const Waiter& one) { return one.deadline <= now; },
           absl::DeadlineExceededError("its time ran out while the model was loading"));
}

void WaitingRoom::Close() {
  {
    const MutexLock lock(mutex_);
    closed_ = true;
  }
  ResumeIf([](const Waiter&) { return true; }, ShuttingDown());
}

void WaitingRoom::ResumeIf(absl::FunctionRef<bool(const Waiter&)> is_due,
                           const absl::Status& status) {
  std::list<Waiter> due;
  {
    const MutexLock lock(mutex_);
    for (auto next = waiters_.begin(); next != waiters_.end();) {
      if (const auto one = next++; is_due(*one)) due.splice(due.end(), waiters_, one);
    }
  }
  for (; !due.empty(); due.pop_front()) due.front().resume(status);
}

}  // namespace aotiserve
