// A validated request on its way through the batcher.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "runtime/signature/validate.h"

namespace aotiserve {

// Unlike absl::Now, it never jumps. Only differences mean anything.
inline absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

// Every output, in the signature's order.
using Result = absl::StatusOr<std::vector<Tensor>>;

// Calls its callback exactly once: with an error, if it is dropped first.
class Completion {
 public:
  explicit Completion(absl::AnyInvocable<void(Result)> callback) : callback_(std::move(callback)) {}
  Completion(Completion&& other) noexcept : callback_(std::exchange(other.callback_, nullptr)) {}
  Completion& operator=(Completion&&) = delete;
  ~Completion() {
    if (callback_) callback_(absl::InternalError("the request was dropped"));
  }

  void operator()(Result result) && { std::exchange(callback_, nullptr)(std::move(result)); }

 private:
  absl::AnyInvocable<void(Result)> callback_;
};

struct Urgency {
  static constexpr int kLevels = 9;

  absl::Time deadline = absl::InfiniteFuture();       // For the reply.
  absl::Duration timeout = absl::InfiniteDuration();  // For the wait in the queue.
  uint64_t priority = 0;

  // From 0, for priority 1, to kLevels - 1. The default is in the middle.
  int Level() const {
    return priority == 0 ? kLevels / 2
                         : static_cast<int>(std::min<uint64_t>(priority, kLevels)) - 1;
  }
};

struct Request {
  ValidInputs inputs;  // Never written to, so a retry starts from what the client sent.
  absl::Time arrival;
  Urgency urgency;
  Completion done;
};

}  // namespace aotiserve
