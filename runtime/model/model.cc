#include "runtime/model/model.h"

#include <future>

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/executor/load.h"
#include "runtime/executor/worker_executor.h"

namespace aotiserve {
namespace {

using Executors = std::vector<std::unique_ptr<Executor>>;

// A library stays mapped until every thread that ran it has ended.
absl::StatusOr<Executors> StartInServer(const LoadOrder& load) {
  ASSIGN_OR_RETURN(LoadedLibrary loaded, std::async(std::launch::async, LoadLibrary, load).get());
  return std::move(loaded.instances);
}

// A worker does this for its own instances.
absl::Status WarmUp(Executor& executor, const WarmUpPlan& plan, FaultObserver& faults) {
  if (plan.inputs.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const WarmUpReport report, executor.WarmUp(plan));
  if (!report.warning.empty()) faults.OnWarning(report.warning);
  return executor.Reserve(plan.MostBytes()).status();
}

absl::StatusOr<Executors> StartInWorker(const LoadOrder& load, const Plan& plan,
                                        const ModelConfig& config, FaultObserver& faults) {
  ASSIGN_OR_RETURN(
      const std::shared_ptr<Worker> worker,
      Worker::Start({load, plan.warm_up, {.core_files = config.core_files}, config.max_run_time},
                    faults));
  Executors executors;
  for (int lane = 0; lane < plan.instances; ++lane) {
    executors.push_back(std::make_unique<WorkerExecutor>(worker, lane));
  }
  return executors;
}

}  // namespace

Model::Model(Plan plan, const std::string& name, ModelMetrics& metrics)
    : plan_(std::move(plan)), incidents_(name, plan_.stateful, metrics) {}

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const ModelConfig& config, const Limits& limits,
                                                   ModelMetrics& metrics, Dispatch dispatch,
                                                   std::stop_token stop) {
  ASSIGN_OR_RETURN(Plan plan, MakePlan(config, stop));
  // Stopping fails the remaining probes, so the plan is worthless.
  if (stop.stop_requested()) return absl::CancelledError("the server is stopping");
  RETURN_IF_ERROR(plan.problem);
  Batcher::Options options = {.limits = plan.limits, .dispatch = std::move(dispatch)};
  if (!plan.isolated) options.hung_after = config.max_run_time;
  if (!plan.padding_hint.empty()) options.padding_hint = config.name + ": " + plan.padding_hint;

  std::unique_ptr<Model> model(new Model(std::move(plan), config.name, metrics));
  Executors executors;
  for (const Device& device : model->plan_.devices) {
    LoadOrder load = {model->plan_.package.library, device, model->plan_.instances};
    // A merged run may rightly give more than any one request is allowed.
    if (!model->signature().RowsDim()) load.max_output_size = limits.max_output_size;
    ASSIGN_OR_RETURN(Executors started,
                     model->plan_.isolated
                         ? StartInWorker(load, model->plan_, config, model->incidents_)
                         : StartInServer(load),
                     WithContext(config.path.string(), _));
    std::ranges::move(started, std::back_inserter(executors));
  }
  absl::Status warmed;
  if (!model->plan_.isolated) {
    options.prepare = [&](Executor& executor) {
      if (warmed.ok()) warmed = WarmUp(executor, model->plan_.warm_up, model->incidents_);
    };
  }
  const RunContext context = {model->signature(), metrics, model->incidents_,
                              model->plan_.stateful};
  model->batcher_.emplace(context, std::move(options), std::move(executors));
  RETURN_IF_ERROR(WithContext(config.path.string(), warmed));
  return model;
}

}  // namespace aotiserve
