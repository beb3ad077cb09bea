// The `check` command.
#include <future>
#include <iostream>
#include <set>
#include <thread>

#include "config/load_order.h"
#include "config/text.h"
#include "runtime/lifecycle/side_by_side.h"
#include "runtime/telemetry/log.h"
#include "server/api/api_keys.h"
#include "server/api/factory.h"
#include "server/cli/commands.h"
#include "server/net/tls.h"

namespace aotiserve {
namespace {

// Loads models and lets go of them at once, except for those that a pipeline needs.
class Checker {
 public:
  explicit Checker(const Manifest& manifest)
      : factory_(MakeFactory(manifest.server, registry_, nullptr)) {
    for (const ModelConfig& config : manifest.models) {
      for (const StepConfig& step : config.Dependencies()) steps_.insert(step.model);
    }
  }

  // Reports in the models' order. Gives whether they all load.
  bool CheckAll(std::span<const ModelConfig> models) {
    std::vector<std::promise<absl::StatusOr<ServableInfo>>> loads(models.size());
    std::vector<std::future<absl::StatusOr<ServableInfo>>> results;
    results.reserve(loads.size());
    for (auto& load : loads) results.push_back(load.get_future());
    const std::jthread loader([&] {
      LoadSideBySide(models, UsableCores(), [&](size_t i) {
        loads[i].set_value(Load(models[i]));
        return true;
      });
    });
    bool all_load = true;
    for (size_t i = 0; i < results.size(); ++i) {
      all_load &= Report(models[i].name, results[i].get());
    }
    return all_load;
  }

 private:
  absl::StatusOr<ServableInfo> Load(const ModelConfig& config) {
    const auto metrics = registry_.Mark(config.name, config.version, ModelState::kFailed);
    absl::StatusOr<LoadedModel> model = factory_(config, metrics, {});
    if (!model.ok()) return model.status();
    ServableInfo info = model->info;
    const MutexLock lock(mutex_);
    if (steps_.contains(config.name)) registry_.Install(*std::move(model));
    return info;
  }

  static bool Report(const std::string& name, const absl::StatusOr<ServableInfo>& info) {
    if (!info.ok()) {
      Fail(WithContext(name, info.status()).message());
      return false;
    }
    std::cout << "ok: " << name << ": " << info->summary << '\n';
    for (const std::string& warning : info->warnings) {
      std::cout << "warning: " << name << ": " << warning << '\n';
    }
    return true;
  }

  Mutex mutex_;  // One thread at a time changes the registry.
  Registry registry_;
  const ServableFactory factory_;
  std::set<std::string> steps_;
};

}  // namespace

int Check(const Manifest& manifest) {
  int status = 0;
  for (const std::string& problem : manifest.problems) status = Fail(problem);
  for (const absl::Status& file : {Tls::Load(manifest.server.tls, Tls::Protocol::kHttp2).status(),
                                   ApiKeys::Load(manifest.server.api_key_file).status()}) {
    if (!file.ok()) status = Fail(file.message());
  }
  Checker checker(manifest);
  for (const std::vector<ModelConfig>& wave : InLoadOrder(manifest.models)) {
    if (!checker.CheckAll(wave)) status = 1;
  }
  return status;
}

}  // namespace aotiserve
