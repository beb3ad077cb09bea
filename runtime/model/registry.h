// The models that are served, and the one way in for a request.
#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/model/capacity.h"
#include "runtime/model/infer_call.h"
#include "runtime/model/loan.h"
#include "runtime/model/metrics.h"
#include "runtime/model/model.h"

namespace aotiserve {

// Any thread may use the methods for requests. Loading never stalls one.
class Registry {
 public:
  enum class State : uint8_t { kLoading, kReady, kFailed, kDown, kStopping, kUnloaded };

  // Hold one only briefly: a model that is replaced waits for the last copy.
  struct Listing {
    std::string name;
    int64_t version = 0;
    State state = State::kLoading;
    std::shared_ptr<ModelMetrics> metrics;
    std::shared_ptr<Model> model;    // Set while it is loaded.
    std::weak_ptr<Model> to_cancel;  // The same, until it has drained.

    // UNAVAILABLE, with the reason, unless it is kReady.
    absl::Status CheckReady() const;
  };

  // Replies go through `dispatch`, as Batcher::Options says.
  explicit Registry(const Limits& limits, Dispatch dispatch = nullptr)
      : dispatch_(std::move(dispatch)), capacity_(limits) {}

  // For requests.

  std::vector<Listing> List() const;  // By name, then version.
  // Version 0 is the highest ready one. NOT_FOUND, or a version that may not be ready.
  absl::StatusOr<Listing> Lookup(std::string_view name, int64_t version) const;
  // A ready one, or else NOT_FOUND or UNAVAILABLE.
  absl::StatusOr<Listing> Find(std::string_view name, int64_t version) const;
  // Calls `reply` exactly once, on any thread.
  PendingCall Infer(InferCall call, ReplyCallback reply);

  // Moves each loaded model between kReady and kDown, and gives the worst one's health.
  Health CheckHealth();

  const Limits& limits() const { return capacity_.limits(); }
  bool draining() const { return draining_; }

  // For one thread at a time. A model that goes first answers all that it has accepted.

  // Lists a version as kLoading, unless it is loaded.
  void Expect(const std::string& name, int64_t version);
  // Loads beside the model that has this name and version, if any, and then takes its place. A
  // failure leaves that model serving.
  absl::StatusOr<std::shared_ptr<Model>> Load(const ModelConfig& config, std::stop_token stop = {});
  // The version stays listed.
  void Unload(const std::string& name, int64_t version);
  void Remove(const std::string& name, int64_t version);
  // Refuses new requests, and returns when all others have their replies.
  void Drain();

 private:
  // Listings only borrow a model, so that it never ends on a request's thread, or on its own.
  struct Owned {
    std::unique_ptr<Model> model;
    Loan<Model> to_submit{model.get()};
    Loan<Model> to_cancel{model.get()};
  };
  struct Entry {
    Listing listing;
    Owned owned;
  };

  Entry& EntryOf(const std::string& name, int64_t version) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `model` may be null. Returns once the one before it is gone.
  void Replace(const std::string& name, int64_t version, State state, std::unique_ptr<Model> model);

  const Dispatch dispatch_;
  Capacity capacity_;
  std::atomic<bool> draining_ = false;
  mutable Mutex mutex_;
  std::map<std::string, std::map<int64_t, Entry>, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
  Model* retiring_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace aotiserve
