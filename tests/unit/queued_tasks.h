// A Dispatch whose tasks run when the test says so.
#pragma once

#include <deque>

#include "runtime/request/budget.h"

namespace aotiserve {

// Not thread-safe.
class QueuedTasks {
 public:
  Dispatch dispatch() {
    return [this](auto task) { tasks_.push_back(std::move(task)); };
  }

  void RunAll() {
    for (; !tasks_.empty(); tasks_.pop_front()) std::exchange(tasks_.front(), nullptr)();
  }

 private:
  std::deque<absl::AnyInvocable<void()>> tasks_;
};

}  // namespace aotiserve
