#include "runtime/lifecycle/registry.h"

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <prometheus/gauge.h>

#include "config/exported.h"
#include "config/target.h"
#include "config/text.h"

namespace aotiserve {
namespace {

constexpr std::string_view kIdleModel = "aotiserve/idle_model";

std::string HubIdOf(const ModelConfig& config) {
  if (const auto* pipeline = config.As<PipelineConfig>()) return pipeline->hub_id;
  return config.IsFromHub() ? HubIdIn(config.As<ExportConfig>()->source) : "";
}

std::string_view Describe(Health health) {
  if (health == Health::kServing) return "it serves again";
  if (health == Health::kDown) return "not ready, until a worker can be started";
  return "liveness fails, since its device is lost or a run is past max_run_time";
}

void SetState(Registry::Listing& listing, ModelState state) {
  listing.state = state;
  listing.metrics->SetReady(listing.TakesRequests());
}

// The deleter of a model's handles.
struct HandOver {
  void operator()(const LoadedModel* /*unused*/) { release.set_value(std::move(model)); }

  std::shared_ptr<const LoadedModel> model;
  std::promise<std::shared_ptr<const LoadedModel>> release;
};

}  // namespace

std::optional<ModelId> IdleModelIn(const absl::Status& status) {
  const std::optional<absl::Cord> payload = status.GetPayload(kIdleModel);
  if (!payload) return std::nullopt;
  const std::string text(*payload);
  return ModelId(text.substr(text.find(' ') + 1), std::stoll(text));
}

absl::Status ModelStatus::CheckReady() const {
  using enum ModelState;
  if (state == kReady) return absl::OkStatus();
  if (state == kLoading) return absl::UnavailableError("the model is still loading");
  if (state == kUnloaded) return absl::UnavailableError("the model is unloaded");
  if (state == kStopping) return ShuttingDown();
  if (state == kTooLarge) {
    return absl::UnavailableError(
        "the model does not fit in max_model_memory; see the server's log");
  }
  if (state == kIdle) {
    absl::Status idle = absl::UnavailableError("the model loads at its first request");
    idle.SetPayload(kIdleModel, absl::Cord(absl::StrCat(version, " ", name)));
    return idle;
  }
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

std::vector<Registry::Listing> Registry::ListBases() const {
  const MutexLock lock(mutex_);
  std::vector<Listing> bases;
  bases.reserve(entries_.size());
  for (const auto& [name, versions] : entries_) bases.push_back(Choose(versions, nullptr));
  return bases;
}

// The shares lie end to end, so a share that grows keeps the keys that it had. The share of a
// version that cannot answer goes to the base.
const Registry::Listing& Registry::Choose(const Versions& versions, const Lot* lot) {
  const auto rank = [](const Listing& one) {
    const bool is_meant_to_answer = one.rollout.IsBase() || one.rollout.traffic > 0;
    return std::tuple(is_meant_to_answer, one.rollout.IsBase(), one.TakesRequests(), one.version);
  };
  const Listing* base = &versions.begin()->second.listing;
  double end = 0;
  for (const auto& [version, entry] : versions) {
    const Listing& one = entry.listing;
    if (rank(one) > rank(*base)) base = &one;
    if (lot == nullptr || !one.rollout.traffic) continue;
    const double start = std::exchange(end, end + *one.rollout.traffic);
    const double point = lot->PointIn(one.name);
    if (start <= point && point < end && one.TakesRequests()) return one;
  }
  return *base;
}

absl::StatusOr<const Registry::Listing*> Registry::Find(std::string_view name,
                                                        std::optional<int64_t> version,
                                                        const Lot* lot) const {
  const auto model = entries_.find(name);
  if (model == entries_.end()) {
    std::vector<std::string> names;
    names.reserve(entries_.size());
    for (const auto& [known, versions] : entries_) names.push_back(known);
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(name), "; ", Choices(names)));
  }
  if (!version) return &Choose(model->second, lot);
  const auto named = model->second.find(*version);
  if (named != model->second.end()) return &named->second.listing;
  return absl::NotFoundError(absl::StrCat(name, ": there is no version ", *version,
                                          "; the highest is ", model->second.rbegin()->first));
}

absl::StatusOr<Registry::Listing> Registry::Lookup(std::string_view name,
                                                   std::optional<int64_t> version,
                                                   const Lot* lot) const {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Listing* found, Find(name, version, lot));
  return *found;
}

absl::StatusOr<Registry::Listing> Registry::Route(std::string_view name,
                                                  std::optional<int64_t> version, const Lot& lot,
                                                  std::vector<Listing>& shadows) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Listing* found, Find(name, version, &lot));
  for (auto& [number, entry] : entries_.find(name)->second) {
    if (number == found->version) {
      entry.listing.last_request = ++requests_;
    } else if (!version && entry.listing.rollout.shadow) {
      shadows.push_back(entry.listing);
      shadows.back().handle = nullptr;  // A reload of the shadow need not wait for this request.
    }
  }
  return *found;
}

uint64_t Registry::requests() const {
  const MutexLock lock(mutex_);
  return requests_;
}

std::optional<std::string> Registry::NameOfHubId(std::string_view id) const {
  const MutexLock lock(mutex_);
  std::optional<std::string> anonymous;
  for (const auto& [name, versions] : entries_) {
    const std::string& own = versions.at(Choose(versions, nullptr).version).hub_id;
    if (!id.empty() && absl::EqualsIgnoreCase(own, id)) return name;
    if (own.empty() && name == id.substr(id.rfind('/') + 1)) anonymous = name;
  }
  return anonymous;
}

absl::StatusOr<ServableHandle> Registry::FindReady(std::string_view name,
                                                   std::optional<int64_t> version,
                                                   const Lot* lot) const {
  ASSIGN_OR_RETURN(const Listing found, Lookup(name, version, lot));
  if (found.state != ModelState::kReady) return WithContext(name, found.CheckReady());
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
      // The base answers in place of a canary, and nobody misses a shadow.
      const bool is_needed = listing.rollout.IsBase() || &listing == &Choose(versions, nullptr);
      if (is_needed || health == Health::kLost) worst = std::max(worst, health);
      const ModelState state = health == Health::kServing ? ModelState::kReady : ModelState::kDown;
      if (state == listing.state) continue;
      SetState(listing, state);
      LOG(WARNING) << name << ": " << Describe(health);
    }
  }
  return worst;
}

MetricFamilies Registry::CollectShares() const {
  prometheus::Registry page;
  auto& shares = prometheus::BuildGauge()
                     .Name("aotiserve_rollout_share")
                     .Help("The share of requests that a version answers, or copies as a shadow.")
                     .Register(page);
  const auto add = [&](const Listing& one, const char* role, double share) {
    shares.Add({{"model", one.name}, {"version", absl::StrCat(one.version)}, {"role", role}})
        .Set(share);
  };
  const MutexLock lock(mutex_);
  for (const auto& [name, versions] : entries_) {
    std::optional<double> taken;
    for (const auto& [version, entry] : versions) {
      const auto& [traffic, shadow, tolerance] = entry.listing.rollout;
      if (traffic) add(entry.listing, "canary", *traffic);
      if (shadow) add(entry.listing, "shadow", *shadow);
      if (traffic || shadow) taken = taken.value_or(0) + traffic.value_or(0);
    }
    const Listing& base = Choose(versions, nullptr);
    if (taken && base.rollout.IsBase()) add(base, "base", std::max(1 - *taken, 0.0));
  }
  return page.Collect();
}

MetricFamilies Registry::CollectMetrics(std::string_view left_out) const {
  MetricFamilies all = CollectShares();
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

void Registry::Plan(std::span<const ModelConfig> versions) {
  const MutexLock lock(mutex_);
  for (const ModelConfig& config : versions) {
    Listing& listing = ListingOf(config.name, config.version);
    listing.rollout = config.rollout;
    listing.on_demand = config.on_demand;
    if (config.on_demand) listing.metrics->OnEvicted(0);
    if (config.IsFromHub() && listing.handle == nullptr) {
      entries_[config.name][config.version].hub_id = HubIdOf(config);
    }
  }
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

bool Registry::UnloadIfUnused(const std::string& name, int64_t version) {
  ServableHandle handle;
  decltype(Entry::released) released;
  {
    const MutexLock lock(mutex_);
    Entry& entry = entries_.at(name).at(version);
    Listing& listing = entry.listing;
    // Every request holds a handle, and gets it under this lock.
    if (listing.handle.use_count() != 1 || listing.handle->servable->HoldsState()) return false;
    SetState(listing, ModelState::kIdle);
    listing.metrics->SetInstances(0);
    handle = std::move(listing.handle);
    released = std::move(entry.released);
  }
  std::exchange(handle, nullptr)->servable->Drain();
  released.get();
  return true;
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
    if (handle) entries_[name][version].hub_id = HubIdOf(handle->config);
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
