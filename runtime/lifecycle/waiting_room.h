// The requests that wait for a model to load.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include <absl/functional/any_invocable.h>

#include "runtime/lifecycle/registry.h"

namespace aotiserve {

// It has no limit of its own, since the budget counts each call that is open. Thread-safe.
class WaitingRoom : public std::enable_shared_from_this<WaitingRoom> {
 public:
  // Called exactly once, on any thread. OK says only that the request should look again.
  using Resume = absl::AnyInvocable<void(const absl::Status&)>;

  explicit WaitingRoom(std::function<void()> on_arrival) : on_arrival_(std::move(on_arrival)) {}

  // Gives what takes the request out again. That may be called at any time.
  std::function<void()> Add(ModelId model, absl::Time deadline, Resume resume);
  std::optional<ModelId> First() const;

  // Resumes all of a model's requests, in their order.
  void Release(const ModelId& model, const absl::Status& status);
  void DropExpired();
  void Close();  // Refuses all, now and later.

 private:
  struct Waiter {
    ModelId model;
    absl::Time deadline;
    uint64_t serial;
    Resume resume;
  };

  void ResumeIf(absl::FunctionRef<bool(const Waiter&)> is_due, const absl::Status& status);

  const std::function<void()> on_arrival_;
  mutable Mutex mutex_;
  std::list<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  uint64_t arrivals_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace aotiserve
