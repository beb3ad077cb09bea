#include "runtime/lifecycle/registry.h"

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {
namespace {

std::string_view Describe(Health health) {
  if (health == Health::kServing) return "it serves again";
  if (health == Health::kDown) return "not ready, until a worker can be started";
  return "liveness fails, since its device is lost or a run is past max_run_time";
}

void SetState(Registry::Listing& listing, ModelState state) {
  listing.state = state;
  listing.metrics->SetReady(state == ModelState::kReady);
}

// The deleter of a model's handles.
struct HandOver {
  void operator()(const LoadedModel* /*unused*/) { release.set_value(std::move(model)); }

  std::shared_ptr<const LoadedModel> model;
  std::promise<std::shared_ptr<const LoadedModel>> release;
};

}  // namespace

absl::Status ModelStatus::CheckReady() const {
  using enum ModelState;
  if (state == kReady) return absl::OkStatus();
  if (state == kLoading) return absl::UnavailableError("the model is still loading");
  if (state == kUnloaded) return absl::UnavailableError("the model is unloaded");
  if (state == kStopping) return ShuttingDown();
  return absl::UnavailableError(absl::StrCat(
      "the model ", state == kDown ? "cannot run" : "failed to load", "; see the server's log"));
}

std::vector<Registry::Listing> Registry::List() const {
  const MutexLock lock(mutex_);
  std::vector<Listing> listings;
  for (const auto& [name, versions] : entries_) {
    for (const auto& [version, entry] : versions) listings.push_back(entry.listing);
  }
  return listings;
}

absl::StatusOr<Registry::Listing> Registry::Lookup(std::string_view name,
                                                   std::optional<int64_t> version) const {
  const MutexLock lock(mutex_);
  const auto model = entries_.find(name);
  if (model == entries_.end()) {
    std::vector<std::string> names;
    for (const auto& [known, versions] : entries_) names.push_back(known);
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(name), "; ", Choices(names)));
  }
  const Listing* best = nullptr;
  for (const auto& [number, entry] : model->second) {
    if (version && version != number) continue;
    if (best == nullptr || best->state != ModelState::kReady ||
        entry.listing.state == ModelState::kReady) {
      best = &entry.listing;
    }
  }
  if (best == nullptr) {
    return absl::NotFoundError(absl::StrCat(name, ": there is no version ", *version,
                                            "; the highest is ", model->second.rbegin()->first));
  }
  return *best;
}

absl::StatusOr<ServableHandle> Registry::FindReady(std::string_view name,
                                                   std::optional<int64_t> version) const {
  ASSIGN_OR_RETURN(const Listing found, Lookup(name, version));
  RETURN_IF_ERROR(WithContext(name, found.CheckReady()));
  return found.handle;
}

absl::StatusOr<std::shared_ptr<const LoadedModel>> Registry::Share(
    std::string_view name, std::optional<int64_t> version) const {
  ASSIGN_OR_RETURN(const ServableHandle handle, FindReady(name, version));
  return std::get_deleter<HandOver>(handle)->model;
}

Health Registry::CheckHealth() {
  const MutexLock lock(mutex_);
  const ServableHandle displaced = displaced_.lock();
  const bool stuck = displaced != nullptr && displaced->servable->health() == Health::kLost;
  Health worst = stuck ? Health::kLost : Health::kServing;
  for (auto& [name, versions] : entries_) {
    for (auto& [version, entry] : versions) {
      Listing& listing = entry.listing;
      if (listing.handle == nullptr) continue;
      const Health health = listing.handle->servable->health();
      worst = std::max(worst, health);
      const ModelState state = health == Health::kServing ? ModelState::kReady : ModelState::kDown;
      if (state == listing.state) continue;
      SetState(listing, state);
      LOG(WARNING) << name << ": " << Describe(health);
    }
  }
  return worst;
}

MetricFamilies Registry::CollectMetrics(std::string_view left_out) const {
  MetricFamilies all;
  const auto add = [&](MetricFamilies more) {
    for (prometheus::MetricFamily& family : more) {
      const auto same = std::ranges::find(all, family.name, &prometheus::MetricFamily::name);
      if (same == all.end()) {
        all.push_back(std::move(family));
      } else {
        std::ranges::move(family.metric, std::back_inserter(same->metric));
      }
    }
  };
  for (const Listing& listing : List()) {
    if (listing.name != left_out) add(listing.metrics->Collect());
    if (listing.handle != nullptr) add(listing.handle->servable->CollectOwnMetrics());
  }
  return all;
}

Registry::Listing& Registry::ListingOf(const std::string& name, int64_t version) {
  Listing& listing = entries_[name][version].listing;
  if (listing.metrics == nullptr) {
    listing = {{name, version}, std::make_shared<ModelMetrics>(name, version)};
  }
  return listing;
}

std::shared_ptr<ModelMetrics> Registry::Mark(const std::string& name, int64_t version,
                                             ModelState state) {
  const MutexLock lock(mutex_);
  Listing& listing = ListingOf(name, version);
  if (listing.handle == nullptr) SetState(listing, state);
  return listing.metrics;
}

void Registry::Install(LoadedModel model) {
  auto owned = std::make_shared<const LoadedModel>(std::move(model));
  const ModelConfig& config = owned->config;
  Replace(config.name, config.version, std::move(owned));
}

void Registry::Unload(const std::string& name, int64_t version) { Replace(name, version, nullptr); }

void Registry::Remove(const std::string& name, int64_t version) {
  Unload(name, version);
  const MutexLock lock(mutex_);
  entries_[name].erase(version);
  if (entries_[name].empty()) entries_.erase(name);
}

void Registry::Replace(const std::string& name, int64_t version,
                       std::shared_ptr<const LoadedModel> model) {
  const LoadedModel* const address = model.get();
  HandOver hand_over = {std::move(model)};
  auto released = hand_over.release.get_future();
  ServableHandle handle = address ? ServableHandle(address, std::move(hand_over)) : nullptr;
  {
    const MutexLock lock(mutex_);
    Listing& listing = ListingOf(name, version);
    SetState(listing, handle ? ModelState::kReady : ModelState::kUnloaded);
    listing.metrics->SetInstances(handle ? handle->info.instances * std::ssize(handle->info.devices)
                                         : 0);
    std::swap(listing.handle, handle);
    std::swap(entries_[name][version].released, released);
    displaced_ = handle;
  }
  if (handle == nullptr) return;
  std::exchange(handle, nullptr)->servable->Drain();
  released.get();
}

void Registry::Drain() {
  draining_ = true;
  std::vector<ServableHandle> handles;
  std::vector<decltype(Entry::released)> models;
  {
    const MutexLock lock(mutex_);
    for (auto& [name, versions] : entries_) {
      for (auto& [version, entry] : versions) {
        SetState(entry.listing, ModelState::kStopping);
        if (entry.listing.handle == nullptr) continue;
        handles.push_back(std::move(entry.listing.handle));
        models.push_back(std::move(entry.released));
      }
    }
  }
  for (ServableHandle& handle : handles) std::exchange(handle, nullptr)->servable->Drain();
  for (auto& model : models) model.get();
}

}  // namespace aotiserve
