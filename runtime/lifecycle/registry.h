// The table of models: each name and version, its state, and its servable while it is loaded.
#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/mutex.h"
#include "runtime/serving/servable.h"

namespace aotiserve {

enum class ModelState : uint8_t { kLoading, kReady, kFailed, kDown, kStopping, kUnloaded };

struct ModelStatus {
  std::string name;
  int64_t version = 0;
  ModelState state = ModelState::kLoading;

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
  };

  std::vector<Listing> List() const;  // By name, then version.
  // NOT_FOUND, or a version that may not be ready. Without a version, the highest ready one.
  absl::StatusOr<Listing> Lookup(std::string_view name, std::optional<int64_t> version = {}) const;
  // As Lookup, but UNAVAILABLE unless that version is ready.
  absl::StatusOr<ServableHandle> FindReady(std::string_view name,
                                           std::optional<int64_t> version) const;
  // The same model, for a pipeline. Unlike a handle, this may be kept: no reload waits for it, and
  // the last holder destroys the model.
  absl::StatusOr<std::shared_ptr<const LoadedModel>> Share(std::string_view name,
                                                           std::optional<int64_t> version) const;
  // Moves each loaded model between kReady and kDown, and gives the worst one's health.
  Health CheckHealth();
  // Every version's series, with all of one name together. `left_out` may name a model.
  MetricFamilies CollectMetrics(std::string_view left_out = "") const;
  bool draining() const { return draining_; }

  // Lists a version as kLoading or kFailed, unless it is loaded. Gives its metrics.
  std::shared_ptr<ModelMetrics> Mark(const std::string& name, int64_t version, ModelState state);

  // Each of these returns once the model that it displaces has answered its requests and is gone,
  // or is left to a pipeline.
  void Install(LoadedModel model);
  void Unload(const std::string& name, int64_t version);  // The version stays listed.
  void Remove(const std::string& name, int64_t version);

  // Lists every version as kStopping, and returns when the models have answered and are gone.
  void Drain();

 private:
  struct Entry {
    Listing listing;
    // The last handle hands the model over here, so that no request's thread has to destroy it.
    std::future<std::shared_ptr<const LoadedModel>> released;
  };

  Listing& ListingOf(const std::string& name, int64_t version)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Replace(const std::string& name, int64_t version, std::shared_ptr<const LoadedModel> model);

  std::atomic<bool> draining_ = false;
  mutable Mutex mutex_;
  std::map<std::string, std::map<int64_t, Entry>, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<const LoadedModel> displaced_ ABSL_GUARDED_BY(mutex_);  // It may hang as it drains.
};

}  // namespace aotiserve
