#include "runtime/model/registry.h"

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/model/submit.h"

namespace aotiserve {
namespace {

std::string_view Describe(Health health) {
  if (health == Health::kServing) return "it serves again";
  if (health == Health::kDown) return "not ready, until a worker can be started";
  return "liveness fails, since its device is lost or a run is past max_run_time";
}

void SetState(Registry::Listing& listing, Registry::State state) {
  listing.state = state;
  listing.metrics->SetReady(state == Registry::State::kReady);
}

}  // namespace

absl::Status Registry::Listing::CheckReady() const {
  using enum State;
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

absl::StatusOr<Registry::Listing> Registry::Lookup(std::string_view name, int64_t version) const {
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
    if (version != 0 && version != number) continue;
    if (best == nullptr || best->state != State::kReady || entry.listing.state == State::kReady) {
      best = &entry.listing;
    }
  }
  if (best == nullptr) {
    return absl::NotFoundError(absl::StrCat(name, ": there is no version ", version,
                                            "; the highest is ", model->second.rbegin()->first));
  }
  return *best;
}

absl::StatusOr<Registry::Listing> Registry::Find(std::string_view name, int64_t version) const {
  ASSIGN_OR_RETURN(Listing found, Lookup(name, version));
  RETURN_IF_ERROR(WithContext(name, found.CheckReady()));
  return found;
}

PendingCall Registry::Infer(InferCall call, ReplyCallback reply) {
  const absl::StatusOr<Listing> found = Lookup(call.model, call.version);
  if (found.ok()) return Submit(*found, capacity_, std::move(call), std::move(reply));
  reply(found.status());  // Unknown names make no metric series.
  return {};
}

Health Registry::CheckHealth() {
  const MutexLock lock(mutex_);
  const bool stuck = retiring_ != nullptr && retiring_->batcher().health() == Health::kLost;
  Health worst = stuck ? Health::kLost : Health::kServing;
  for (auto& [name, versions] : entries_) {
    for (auto& [version, entry] : versions) {
      Listing& listing = entry.listing;
      if (listing.state != State::kReady && listing.state != State::kDown) continue;
      const Health health = listing.model->batcher().health();
      worst = std::max(worst, health);
      const State state = health == Health::kServing ? State::kReady : State::kDown;
      if (state == listing.state) continue;
      SetState(listing, state);
      LOG(WARNING) << name << ": " << Describe(health);
    }
  }
  return worst;
}

Registry::Entry& Registry::EntryOf(const std::string& name, int64_t version) {
  Entry& entry = entries_[name][version];
  if (entry.listing.metrics == nullptr) {
    entry.listing = {name, version, State::kLoading, std::make_shared<ModelMetrics>(name, version)};
  }
  return entry;
}

void Registry::Expect(const std::string& name, int64_t version) {
  const MutexLock lock(mutex_);
  Listing& listing = EntryOf(name, version).listing;
  if (listing.model == nullptr) SetState(listing, State::kLoading);
}

absl::StatusOr<std::shared_ptr<Model>> Registry::Load(const ModelConfig& config,
                                                      std::stop_token stop) {
  Expect(config.name, config.version);
  ASSIGN_OR_RETURN(Listing before, Lookup(config.name, config.version));
  const bool was_loaded = std::exchange(before.model, nullptr) != nullptr;
  absl::StatusOr<std::unique_ptr<Model>> model =
      Model::Load(config, limits(), *before.metrics, dispatch_, std::move(stop));
  const absl::Status status = model.status();
  if (status.ok()) {
    Replace(config.name, config.version, State::kReady, *std::move(model));
  } else if (!was_loaded) {
    Replace(config.name, config.version, State::kFailed, nullptr);
  }
  before.metrics->OnLoadAttempt(status.ok());
  RETURN_IF_ERROR(WithContext(config.name, status));
  ASSIGN_OR_RETURN(const Listing after, Lookup(config.name, config.version));
  return after.model;
}

void Registry::Replace(const std::string& name, int64_t version, State state,
                       std::unique_ptr<Model> model) {
  Owned owned = {std::move(model)};
  Model* const next = owned.model.get();
  {
    const MutexLock lock(mutex_);
    Entry& entry = EntryOf(name, version);
    entry.listing.model = owned.to_submit.handle();
    entry.listing.to_cancel = owned.to_cancel.handle();
    entry.listing.metrics->SetInstances(
        next != nullptr ? next->plan().instances * std::ssize(next->plan().devices) : 0);
    SetState(entry.listing, state);
    std::swap(entry.owned, owned);
    retiring_ = owned.model.get();
  }
  if (owned.model == nullptr) return;
  owned.to_submit.Recall();  // A request that found the old model is now in its queue.
  owned.model->batcher().Drain();
  owned.to_cancel.Recall();
  const MutexLock lock(mutex_);
  retiring_ = nullptr;
}

void Registry::Unload(const std::string& name, int64_t version) {
  Replace(name, version, State::kUnloaded, nullptr);
}

void Registry::Remove(const std::string& name, int64_t version) {
  Unload(name, version);
  const MutexLock lock(mutex_);
  entries_[name].erase(version);
  if (entries_[name].empty()) entries_.erase(name);
}

void Registry::Drain() {
  draining_ = true;
  {
    const MutexLock lock(mutex_);
    for (auto& [name, versions] : entries_) {
      for (auto& [version, entry] : versions) SetState(entry.listing, State::kStopping);
    }
  }
  const std::vector<Listing> listings = List();
  for (const Listing& listing : listings) {
    if (listing.model != nullptr) listing.model->batcher().Close();
  }
  for (const Listing& listing : listings) {
    if (listing.model != nullptr) listing.model->batcher().Drain();
  }
}

}  // namespace aotiserve
