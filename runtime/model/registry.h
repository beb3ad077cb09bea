// The manifest's models, and the one way in for a request.
#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include "runtime/model/capacity.h"
#include "runtime/model/infer_call.h"
#include "runtime/model/metrics.h"
#include "runtime/model/model.h"

namespace aotiserve {

using ReplyCallback = absl::AnyInvocable<void(const absl::StatusOr<InferReply>&)>;

// Lets a caller who has left give up a request's place in the queue. Any thread may use it, even
// after the reply.
struct PendingCall {
  std::weak_ptr<Model> model;
  Ticket ticket = 0;

  void Cancel() const;
};

// Thread-safe. Loading never stalls a request for another model.
class Registry {
 public:
  enum class State : uint8_t { kLoading, kReady, kFailed, kDown, kStopping };

  struct Listing {
    std::string name;
    int64_t version = 0;
    State state = State::kLoading;
    std::shared_ptr<Model> model;  // Set once it has loaded.
  };

  // Every model starts as kLoading. `metrics` must outlive this.
  Registry(const std::vector<ModelConfig>& configs, const Limits& limits,
           prometheus::Registry& metrics);

  // Loads one of the constructor's `configs`. One caller at a time.
  absl::StatusOr<std::shared_ptr<Model>> Load(const ModelConfig& config, std::stop_token stop = {});

  // Moves each loaded model between kReady and kDown, and gives the worst one's health. Not during
  // a Drain.
  Health CheckHealth();

  // Refuses new requests, and returns when all others have their replies. Not during a Load.
  void Drain();

  std::vector<Listing> List() const;  // By name, then version.

  const Limits& limits() const { return limits_; }

  // A ready model, or else NOT_FOUND or UNAVAILABLE.
  absl::StatusOr<Listing> Find(std::string_view name, int64_t version) const;

  // Calls `reply` exactly once, on any thread.
  PendingCall Infer(InferCall call, ReplyCallback reply);

 private:
  struct Entry {
    std::unique_ptr<ModelMetrics> metrics;
    Listing listing;
  };

  // Only the model's own entry, ready or not, so that unknown names make no metric series.
  absl::StatusOr<std::pair<Listing, ModelMetrics*>> Lookup(std::string_view name,
                                                           int64_t version) const;
  void SetState(const std::string& name, int64_t version, State state,
                std::shared_ptr<Model> model);

  const Limits limits_;
  Capacity capacity_;
  mutable Mutex mutex_;
  std::map<std::string, std::map<int64_t, Entry>, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace aotiserve
