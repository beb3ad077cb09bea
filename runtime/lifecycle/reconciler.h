// Brings the registry in line with a manifest. docs/deploying.md gives the rules.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <stop_token>
#include <string>

#include <absl/status/status.h>

#include "config/manifest.h"
#include "runtime/lifecycle/fingerprint.h"
#include "runtime/lifecycle/registry.h"

namespace aotiserve {

// Each call blocks until its models serve or are gone. Not thread-safe.
class Reconciler {
 public:
  // Lists the models of `first` as loading. `registry` must outlive this.
  Reconciler(Manifest first, Registry& registry, ServableFactory factory, bool skip_failed,
             std::stop_token stop);

  // Loads those models, up to `threads` at once. This ends at the first failure, unless failures
  // are skipped. Later loads come one at a time, since they share the cores with requests.
  absl::Status Start(int threads = 1);

  // Loads what is new or changed, and removes what is gone. Every failure is logged, and the result
  // says whether there was one.
  bool Apply(const Manifest& manifest);

  // A Python step may hang as it starts, and later reloads must not wait for it. So from now on,
  // the start of a step fails once `outdated` is set. The next Apply leaves that step out, unless
  // it has changed, and then TakeWantsRetry says that one more should follow.
  void GiveUpStepsOn(std::stop_token outdated) { outdated_ = std::move(outdated); }
  bool TakeWantsRetry() { return std::exchange(wants_retry_, false); }

  // Applies only the versions of one name, and lifts a Disable. The pipelines that serve with it
  // come too, and so do the steps of them all.
  absl::Status Enable(const Manifest& manifest, const std::string& name);
  // Unloads a name and its pipelines. Whatever is applied, each stays unloaded until its Enable.
  absl::Status Disable(const std::string& name);

  // The entry of a version that loads on demand, as it was last applied. Null for any other.
  const ModelConfig* FindOnDemand(const ModelId& model) const;
  absl::Status Wake(const ModelConfig& config);  // Loads such a one.
  bool Evict(const ModelId& model);              // As Registry::UnloadIfUnused.
  void Refuse(const ModelId& model);             // Unloads it as too large, until the next reload.

 private:
  // What a model was loaded from.
  struct Origin {
    ModelConfig config;
    Fingerprint files;

    bool Matches(const ModelConfig& now) {
      config.rollout = now.rollout;  // That changes without a load.
      return config == now && files.Matches(now);
    }
  };
  struct Served {
    Origin origin;
    // The last replacement that had another signature. Loading it again would tell nothing new.
    std::optional<Origin> refused;
    absl::Status refusal;
    bool steps_changed = false;  // It is a pipeline that still runs the old ones.
  };

  struct Attempt {
    Origin origin;
    std::shared_ptr<ModelMetrics> metrics;
    absl::StatusOr<LoadedModel> model;
  };

  // Gives the failures, by version.
  std::map<int64_t, absl::Status> ApplyName(std::span<const ModelConfig> models,
                                            const std::string& name);
  void SetShares(std::span<const ModelConfig> versions);
  absl::Status Refresh(const ModelConfig& config);
  // Lists it as idle if it loads on demand, is not loaded, and shows no mistake without a load.
  bool Defer(const ModelConfig& config);
  absl::Status Load(const ModelConfig& config);
  Attempt Build(const ModelConfig& config, std::stop_token stop) const;  // Thread-safe.
  absl::Status Install(Attempt attempt);
  // Fails if `model` would break the callers of the one that it is to replace.
  absl::Status CheckReplacement(const LoadedModel& model, const Origin& origin);
  // Fails if a step could not be brought up to date, and so might not suit the other steps.
  absl::Status CheckSteps(const ModelConfig& config) const;
  // `name`, and the pipelines that serve with it, however deeply.
  std::set<std::string> WithItsPipelines(const std::string& name) const;
  void MarkPipelinesOf(const std::string& step);
  std::vector<int64_t> ListedVersions(const std::string& name) const;

  const Manifest first_;
  Registry& registry_;
  const ServableFactory factory_;
  const bool skip_failed_;
  const std::stop_token stop_;
  std::stop_token outdated_ = stop_;
  std::optional<Origin> given_up_;
  bool wants_retry_ = false;
  std::map<std::string, std::map<int64_t, Served>> served_;
  // The versions that have never loaded since the start. A reload succeeds without them.
  std::set<ModelId> skipped_;
  std::map<std::string, std::set<int64_t>> behind_;  // The versions whose last load failed.
  std::set<std::string> disabled_;
  std::map<ModelId, ModelConfig> on_demand_;
};

}  // namespace aotiserve
