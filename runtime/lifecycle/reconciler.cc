#include "runtime/lifecycle/reconciler.h"

#include <ranges>

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/load_order.h"
#include "config/text.h"
#include "runtime/base/resources.h"
#include "runtime/lifecycle/side_by_side.h"
#include "runtime/lifecycle/signature_change.h"

namespace aotiserve {
namespace {

std::set<std::string> NamesIn(const auto& models) {
  std::set<std::string> names;
  for (const auto& model : models) names.insert(model.name);
  return names;
}

absl::Status CheckAmong(const std::string& name, const std::set<std::string>& names) {
  if (names.contains(name)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("there is no model ", Quote(name), "; ",
                                          Choices(std::vector(names.begin(), names.end()))));
}

}  // namespace

Reconciler::Reconciler(Manifest first, Registry& registry, ServableFactory factory,
                       bool skip_failed, std::stop_token stop)
    : first_(std::move(first)),
      registry_(registry),
      factory_(std::move(factory)),
      skip_failed_(skip_failed),
      stop_(std::move(stop)) {
  registry_.Plan(first_.models);
}

absl::Status Reconciler::Start(int threads) {
  std::stop_source give_up;
  const std::stop_callback with_the_server(stop_, [&] { give_up.request_stop(); });
  Mutex mutex;
  absl::Status failure;
  const auto load = [&](const ModelConfig& config) {
    Attempt attempt = Build(config, give_up.get_token());
    const MutexLock lock(mutex);
    const absl::Status status = Install(std::move(attempt));
    if (!status.ok() && skip_failed_ && !give_up.stop_requested()) {
      LOG(ERROR) << status.message();
      skipped_.emplace(config.name, config.version);
    } else if (!status.ok()) {
      failure.Update(status);
      give_up.request_stop();
    }
    return !give_up.stop_requested();
  };
  std::vector<ModelConfig> at_once = first_.models;
  std::erase_if(at_once, [&](const ModelConfig& config) { return Defer(config); });
  for (const std::vector<ModelConfig>& wave : InLoadOrder(at_once)) {
    // One that is in the cache should not wait for a thread that waits for an export.
    const auto exports = std::ranges::count_if(wave, &ModelConfig::IsFromHub);
    LoadSideBySide(wave, std::max(threads, static_cast<int>(exports)),
                   [&](size_t i) { return load(wave[i]); });
    if (give_up.stop_requested()) return failure;
  }
  ReturnFreeMemory();  // Probes take hundreds of megabytes.
  const bool has_none = served_.empty() && at_once.size() == first_.models.size();
  return has_none ? absl::FailedPreconditionError("no model could be loaded") : absl::OkStatus();
}

bool Reconciler::Apply(const Manifest& manifest) {
  for (const std::string& problem : manifest.problems) LOG(ERROR) << problem;
  if (!manifest.problems.empty()) return false;
  LOG_IF(WARNING, manifest.server != first_.server)
      << "the manifest's `server` settings have changed, and those take a restart";

  const std::set<std::string> wanted = NamesIn(manifest.models);
  bool applied = true;
  for (const std::vector<ModelConfig>& wave : InLoadOrder(manifest.models)) {
    for (const std::string& name : NamesIn(wave)) {
      for (const auto& [version, failure] : ApplyName(wave, name)) {
        if (!skipped_.contains({name, version})) applied = false;
      }
    }
  }
  const std::set<std::string> listed = NamesIn(registry_.List());
  for (const std::string& name : listed) {
    const bool serves = served_.contains(name) || registry_.Lookup(name)->TakesRequests();
    // What has failed may be meant to take its place.
    if (wanted.contains(name) || (!applied && serves)) continue;
    disabled_.erase(name);
    ApplyName({}, name);
  }
  return applied;
}

absl::Status Reconciler::Enable(const Manifest& manifest, const std::string& name) {
  if (!manifest.problems.empty()) {
    return absl::FailedPreconditionError(absl::StrJoin(manifest.problems, "; "));
  }
  RETURN_IF_ERROR(CheckAmong(name, NamesIn(manifest.models)));
  const std::vector<std::vector<ModelConfig>> waves = InLoadOrder(manifest.models);
  std::set<std::string> needed = WithItsPipelines(name);
  for (const ModelConfig& config : waves | std::views::reverse | std::views::join) {
    if (!needed.contains(config.name)) continue;
    for (const StepConfig& step : config.Dependencies()) needed.insert(step.model);
  }
  for (const std::vector<ModelConfig>& wave : waves) {
    for (const std::string& one : NamesIn(wave)) {
      if (!needed.contains(one)) continue;
      disabled_.erase(one);
      const std::map<int64_t, absl::Status> failures = ApplyName(wave, one);
      if (!failures.empty()) return failures.begin()->second;
    }
  }
  return absl::OkStatus();
}

absl::Status Reconciler::Disable(const std::string& name) {
  const std::set<std::string> listed = NamesIn(registry_.List());
  RETURN_IF_ERROR(CheckAmong(name, listed));
  for (const std::string& one : WithItsPipelines(name)) {
    for (const int64_t version : ListedVersions(one)) {
      registry_.Unload(one, version);
      on_demand_.erase({one, version});
    }
    served_.erase(one);
    LOG_IF(INFO, disabled_.insert(one).second) << one << ": unloaded";
  }
  ReturnFreeMemory();
  return absl::OkStatus();
}

const ModelConfig* Reconciler::FindOnDemand(const ModelId& model) const {
  const auto found = on_demand_.find(model);
  return found == on_demand_.end() ? nullptr : &found->second;
}

absl::Status Reconciler::Wake(const ModelConfig& config) {
  const absl::Status loaded = Load(config);
  ReturnFreeMemory();
  return loaded;
}

bool Reconciler::Evict(const ModelId& model) {
  if (!on_demand_.contains(model) || !registry_.UnloadIfUnused(model.first, model.second)) {
    return false;
  }
  served_[model.first].erase(model.second);
  ReturnFreeMemory();
  return true;
}

void Reconciler::Refuse(const ModelId& model) {
  registry_.Unload(model.first, model.second);
  registry_.Mark(model.first, model.second, ModelState::kTooLarge);
  served_[model.first].erase(model.second);
  ReturnFreeMemory();
}

std::map<int64_t, absl::Status> Reconciler::ApplyName(std::span<const ModelConfig> models,
                                                      const std::string& name) {
  std::map<int64_t, absl::Status> failures;
  std::set<int64_t> wanted;
  std::vector<ModelConfig> up_to_date;
  bool lacks_its_base = false;
  behind_.erase(name);
  for (const ModelConfig& config : models) {
    if (config.name != name) continue;
    wanted.insert(config.version);
    // A new version must have its part before it can answer.
    if (!registry_.FindReady(name, config.version).ok()) registry_.Plan({&config, 1});
    const absl::Status loaded = Refresh(config);
    if (loaded.ok()) {
      up_to_date.push_back(config);
      continue;
    }
    if (served_[name].contains(config.version)) {
      on_demand_.erase({name, config.version});  // The copy that serves could not be loaded again.
    } else if (config.rollout.IsBase()) {
      lacks_its_base = true;
    }
    LOG_IF(ERROR, !stop_.stop_requested()) << loaded.message();
    failures[config.version] = loaded;
    if (!skipped_.contains({name, config.version})) behind_[name].insert(config.version);
  }
  const auto is_base = [](const ModelConfig& one) { return one.rollout.IsBase(); };
  // The old base steps down only for one that serves.
  if (!lacks_its_base || std::ranges::any_of(up_to_date, is_base)) SetShares(up_to_date);
  std::map<int64_t, Served>& served = served_[name];
  for (const int64_t version : ListedVersions(name)) {
    // A version that serves stays until its successors do.
    const bool serves = served.contains(version) || on_demand_.contains({name, version});
    if (wanted.contains(version) || (!failures.empty() && serves)) continue;
    registry_.Remove(name, version);
    served.erase(version);
    on_demand_.erase({name, version});
    MarkPipelinesOf(name);
    skipped_.erase({name, version});
    LOG(INFO) << name << ": version " << version << " is removed";
  }
  if (served.empty()) served_.erase(name);
  ReturnFreeMemory();
  return failures;
}

void Reconciler::SetShares(std::span<const ModelConfig> versions) {
  if (versions.empty()) return;
  const std::string& name = versions[0].name;
  const int64_t base = registry_.Lookup(name)->version;
  registry_.Plan(versions);
  if (registry_.Lookup(name)->version != base) MarkPipelinesOf(name);
}

bool Reconciler::Defer(const ModelConfig& config) {
  const ModelId id = {config.name, config.version};
  on_demand_.erase(id);
  if (!config.on_demand) return false;
  on_demand_.emplace(id, config);
  std::error_code ignored;
  const bool is_there = config.path.empty() || std::filesystem::exists(config.path, ignored);
  if (!config.problem.ok() || !is_there || registry_.Lookup(id.first, id.second)->handle) {
    return false;
  }
  registry_.Mark(config.name, config.version, ModelState::kIdle);
  return true;
}

absl::Status Reconciler::Refresh(const ModelConfig& config) {
  if (stop_.stop_requested()) return ShuttingDown();
  if (disabled_.contains(config.name)) {
    registry_.Unload(config.name, config.version);
    return absl::OkStatus();
  }
  if (Defer(config)) return absl::OkStatus();
  std::map<int64_t, Served>& versions = served_[config.name];
  if (const auto found = versions.find(config.version); found != versions.end()) {
    Served& served = found->second;
    if (!served.steps_changed && served.origin.Matches(config)) return absl::OkStatus();
    if (served.refused && served.refused->Matches(config)) return served.refusal;
  }
  return Load(config);
}

absl::Status Reconciler::Load(const ModelConfig& config) {
  ModelConfig checked = config;
  checked.problem.Update(CheckRoom(config));
  checked.problem.Update(CheckSteps(config));
  if (!config.As<PythonConfig>()) return Install(Build(checked, stop_));
  const absl::Status late = absl::AbortedError("it was still starting when a newer reload was due");
  if (given_up_ && given_up_->config.name == config.name &&
      std::exchange(given_up_, std::nullopt)->Matches(config)) {
    wants_retry_ = true;
    return WithContext(config.name, late);
  }
  const bool had_a_chance = !outdated_.stop_requested();
  Attempt attempt = Build(checked, outdated_);
  if (!attempt.model.ok() && outdated_.stop_requested()) {
    attempt.model = late;
    if (had_a_chance) given_up_ = attempt.origin;
  }
  return Install(std::move(attempt));
}

Reconciler::Attempt Reconciler::Build(const ModelConfig& config, std::stop_token stop) const {
  // Taken first, so that a write during the load shows as a change.
  Origin origin = {config, Fingerprint(config.problem.ok() ? config : ModelConfig())};
  // Requests wait for a model that is idle, and are refused by one that is loading.
  const ModelState state = config.on_demand ? ModelState::kIdle : ModelState::kLoading;
  const std::shared_ptr<ModelMetrics> metrics = registry_.Mark(config.name, config.version, state);
  return {std::move(origin), metrics, factory_(config, metrics, std::move(stop))};
}

absl::Status Reconciler::Install(Attempt attempt) {
  auto& [origin, metrics, model] = attempt;
  const ModelConfig config = origin.config;
  const absl::Status status =
      model.ok() ? CheckReplacement(*model, origin) : WithContext(config.name, model.status());
  const ServableInfo info = status.ok() ? model->info : ServableInfo();
  if (status.ok()) {
    registry_.Install(*std::move(model));
  } else if (!config.on_demand || !absl::IsResourceExhausted(status)) {  // Room may yet be made.
    registry_.Mark(config.name, config.version, ModelState::kFailed);
  }
  metrics->OnLoadAttempt(status.ok());
  RETURN_IF_ERROR(status);
  MarkPipelinesOf(config.name);
  LOG_IF(INFO, config.As<PackageConfig>() || config.As<PythonConfig>())
      << config.name << ": version " << config.version << " is " << config.path.string()
      << ", with SHA-256 " << origin.files.package_sha256();
  served_[config.name].insert_or_assign(config.version, Served{std::move(origin)});
  skipped_.erase({config.name, config.version});
  LOG(INFO) << config.name << ": version " << config.version << " has " << info.summary;
  for (const std::string& warning : info.warnings) LOG(WARNING) << config.name << ": " << warning;
  return absl::OkStatus();
}

absl::Status Reconciler::CheckReplacement(const LoadedModel& model, const Origin& origin) {
  const ModelConfig& config = origin.config;
  ASSIGN_OR_RETURN(const Registry::Listing old, registry_.Lookup(config.name, config.version));
  if (old.handle == nullptr || config.allow_signature_change) return absl::OkStatus();
  const absl::Status same =
      CheckSameInterface({old.handle->config, old.handle->servable->signature()},
                         {model.config, model.servable->signature()});
  if (same.ok()) return absl::OkStatus();
  Served& served = served_.at(config.name).at(config.version);
  served.refused = origin;
  served.refusal = absl::FailedPreconditionError(
      absl::StrCat(config.name, ": version ", config.version,
                   " is not replaced, because its signature would change: ", same.message(),
                   ". Give the new model a new `version` (in a Triton repository, a new version ",
                   "folder), or set `allow_signature_change: true`"));
  return served.refusal;
}

absl::Status Reconciler::CheckSteps(const ModelConfig& config) const {
  for (const StepConfig& step : config.Dependencies()) {
    const auto failed = behind_.find(step.model);
    if (failed == behind_.end() || (step.version && !failed->second.contains(*step.version))) {
      continue;
    }
    return absl::FailedPreconditionError(
        absl::StrCat("it takes no new step until its step ", Quote(step.model), " has loaded too"));
  }
  return absl::OkStatus();
}

std::set<std::string> Reconciler::WithItsPipelines(const std::string& name) const {
  std::set<std::string> names = {name};
  const auto is_among = [&](const StepConfig& step) { return names.contains(step.model); };
  for (size_t before = 0; std::exchange(before, names.size()) < names.size();) {
    for (const auto& [pipeline, versions] : served_) {
      for (const auto& [version, served] : versions) {
        if (std::ranges::any_of(served.origin.config.Dependencies(), is_among)) {
          names.insert(pipeline);
        }
      }
    }
  }
  return names;
}

void Reconciler::MarkPipelinesOf(const std::string& step) {
  for (auto& [name, versions] : served_) {
    for (auto& [version, served] : versions) {
      if (std::ranges::count(served.origin.config.Dependencies(), step, &StepConfig::model) == 0) {
        continue;
      }
      served.steps_changed = true;
      served.refused.reset();
    }
  }
}

std::vector<int64_t> Reconciler::ListedVersions(const std::string& name) const {
  std::vector<int64_t> versions;
  for (const Registry::Listing& listing : registry_.List()) {
    if (listing.name == name) versions.push_back(listing.version);
  }
  return versions;
}

}  // namespace aotiserve
