#include "runtime/model/model.h"

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/executor/load.h"

namespace aotiserve {
namespace {

absl::StatusOr<std::vector<std::unique_ptr<Executor>>> StartInstances(const Plan& plan) {
  std::vector<std::unique_ptr<Executor>> executors;
  for (const Device& device : plan.devices) {
    ASSIGN_OR_RETURN(LoadedLibrary loaded,
                     LoadLibrary(plan.package.library, device, plan.instances));
    std::ranges::move(loaded.instances, std::back_inserter(executors));
  }
  if (!plan.warm_up) return executors;
  // From one thread: concurrent first runs can deadlock a package from torch 2.12 or older.
  for (const std::unique_ptr<Executor>& executor : executors) {
    RETURN_IF_ERROR(GatherAndRun(*executor, plan.signature, std::array{&*plan.warm_up}).status());
  }
  return executors;
}

}  // namespace

Model::Model(Plan plan, std::vector<std::unique_ptr<Executor>> executors, BatchObserver& observer)
    : plan_(std::move(plan)),
      batcher_(plan_.signature, plan_.limits, std::move(executors), observer, plan_.padding_hint) {}

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const ModelConfig& config,
                                                   BatchObserver& observer, std::stop_token stop) {
  ASSIGN_OR_RETURN(Plan plan, MakePlan(config, stop));
  // Stopping fails the remaining probes, so the plan is worthless.
  if (stop.stop_requested()) return absl::CancelledError("the server is stopping");
  RETURN_IF_ERROR(plan.problem);
  if (!plan.padding_hint.empty()) plan.padding_hint.insert(0, config.name + ": ");
  ASSIGN_OR_RETURN(auto executors, StartInstances(plan), WithContext(config.path.string(), _));
  return std::unique_ptr<Model>(new Model(std::move(plan), std::move(executors), observer));
}

}  // namespace aotiserve
