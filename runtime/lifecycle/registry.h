// The table of models: each name and version, its state, and its servable while it is loaded.
#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/mutex.h"
#include "runtime/lifecycle/lot.h"
#include "runtime/serving/servable.h"

namespace aotiserve {

enum class ModelState : uint8_t {
  kLoading,
  kReady,
  kIdle,  // Its next request loads it.
  kFailed,
  kTooLarge,  // For max_model_memory.
  kDown,
  kStopping,
  kUnloaded,
};

using ModelId = std::pair<std::string, int64_t>;  // A name and a version.

// The model that must load first, if that is why `status` is an error.
std::optional<ModelId> IdleModelIn(const absl::Status& status);

struct ModelStatus {
  std::string name;
  int64_t version = 0;
  ModelState state = ModelState::kLoading;

  bool TakesRequests() const { return state == ModelState::kReady || state == ModelState::kIdle; }
  // UNAVAILABLE, with the reason, unless the state is kReady.
  absl::Status CheckReady() const;
};

// Any thread may read the registry, and a load never stalls a reader. One thread at a time
// changes it, except that any may Mark.
class Registry {
 public:
  struct Listing : ModelStatus {
    std::shared_ptr<ModelMetrics> metrics;
    ServableHandle handle;  // Null unless the model is loaded.
    Rollout rollout;
    bool on_demand = false;
    uint64_t last_request = 0;  // What `requests()` was then.
  };

  std::vector<Listing> List() const;  // By name, then version.
  // The base version of each name: the highest that takes requests and is in no rollout.
  std::vector<Listing> ListBases() const;
  // NOT_FOUND, or a version that may not be ready. Without a version, `lot` decides by the shares
  // of traffic. Without either, it gives the base.
  absl::StatusOr<Listing> Lookup(std::string_view name, std::optional<int64_t> version = {},
                                 const Lot* lot = nullptr) const;
  // As Lookup, but it counts as a request. If that names no version, this adds the model's shadows.
  absl::StatusOr<Listing> Route(std::string_view name, std::optional<int64_t> version,
                                const Lot& lot, std::vector<Listing>& shadows);
  uint64_t requests() const;
  // The name of the model with that "ORG/NAME". A folder's is known once it has been loaded.
  std::optional<std::string> NameOfHubId(std::string_view id) const;
  // As Lookup, but UNAVAILABLE unless that version is ready.
  absl::StatusOr<ServableHandle> FindReady(std::string_view name, std::optional<int64_t> version,
                                           const Lot* lot = nullptr) const;
  // The same model, for a pipeline. Unlike a handle, this may be kept: no reload waits for it, and
  // the last holder destroys the model.
  absl::StatusOr<std::shared_ptr<const LoadedModel>> Share(std::string_view name,
                                                           std::optional<int64_t> version) const;
  // Moves each loaded model between kReady and kDown, and gives the worst one's health.
  Health CheckHealth();
  // Every version's series, with all of one name together. `left_out` may name a model.
  MetricFamilies CollectMetrics(std::string_view left_out = "") const;
  bool draining() const { return draining_; }

  // Lists these versions of one name, and changes their shares all at once.
  void Plan(std::span<const ModelConfig> versions);
  // Sets the state of a version, unless it is loaded. Gives its metrics.
  std::shared_ptr<ModelMetrics> Mark(const std::string& name, int64_t version, ModelState state);

  // Each of these returns once the model that it displaces has answered its requests and is gone,
  // or is left to a pipeline.
  void Install(LoadedModel model);
  void Unload(const std::string& name, int64_t version);  // The version stays listed.
  void Remove(const std::string& name, int64_t version);
  // Makes it kIdle, unless it has a request or holds state. Gives whether it did.
  bool UnloadIfUnused(const std::string& name, int64_t version);

  // Lists every version as kStopping, and returns when the models have answered and are gone.
  void Drain();

 private:
  struct Entry {
    Listing listing;
    std::string hub_id;
    // The last handle hands the model over here, so that no request's thread has to destroy it.
    std::future<std::shared_ptr<const LoadedModel>> released;
  };

  using Versions = std::map<int64_t, Entry>;

  static const Listing& Choose(const Versions& versions, const Lot* lot);
  absl::StatusOr<const Listing*> Find(std::string_view name, std::optional<int64_t> version,
                                      const Lot* lot) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  MetricFamilies CollectShares() const;
  Listing& ListingOf(const std::string& name, int64_t version)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Replace(const std::string& name, int64_t version, std::shared_ptr<const LoadedModel> model);

  std::atomic<bool> draining_ = false;
  mutable Mutex mutex_;
  std::map<std::string, Versions, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
  uint64_t requests_ ABSL_GUARDED_BY(mutex_) = 0;
  std::weak_ptr<const LoadedModel> displaced_ ABSL_GUARDED_BY(mutex_);  // It may hang as it drains.
};

}  // namespace aotiserve
