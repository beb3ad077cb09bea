// A validated request, and the other types that a model's callers see.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include "runtime/base/clock.h"
#include "runtime/request/budget.h"
#include "runtime/signature/validate.h"
#include "runtime/telemetry/log.h"

namespace aotiserve {

// Numbers a model's requests in their order of arrival.
using Ticket = uint64_t;
inline constexpr Ticket kNoTicket = UINT64_MAX;  // For a request that never reached a queue.

// From best to worst.
enum class Health : uint8_t {
  kServing,
  kDown,  // No worker process can be started, for now.
  kLost,  // The server must restart: a GPU has failed inside it, or a run hangs there.
};

// Every output, in the signature's order.
using Result = absl::StatusOr<std::vector<Tensor>>;

// Calls its callback exactly once: with an error, if the Completion is destroyed unused.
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

// A request's place in a sequence.
struct SequenceStep {
  std::string id;  // Empty for none.
  bool starts = false;
  bool ends = false;
  // May be null. If `done` sets it, the result could not be sent, so the step counts as failed.
  std::shared_ptr<bool> undelivered;
  bool follows_failure = false;  // It was sent on top of a step that has failed, so it must too.
};

struct Request {
  ValidInputs inputs;  // Never written to, so a retry starts from what the client sent.
  absl::Time arrival;
  Urgency urgency;
  TraceContext trace;
  Completion done;
  Caller caller;
  Budget::Results* results = nullptr;  // Valid until `done` is called. Null if nothing counts them.
  // How much of each row is not padding, along the signature's LengthDim. May be empty.
  std::vector<int64_t> lengths;
  SequenceStep step;
};

}  // namespace aotiserve
