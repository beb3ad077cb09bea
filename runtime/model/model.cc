#include "runtime/model/model.h"

#include <future>

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/executor/load.h"
#include "runtime/executor/worker_executor.h"

namespace aotiserve {

namespace {

using Executors = std::vector<std::unique_ptr<Executor>>;

// A worker too warms up one instance at a time: concurrent first runs can deadlock a package from
// torch 2.12 or older.
absl::StatusOr<Executors> StartOnThisThread(const Plan& plan, Device device) {
  ASSIGN_OR_RETURN(LoadedLibrary loaded, LoadLibrary(plan.package.library, device, plan.instances));
  for (const std::unique_ptr<Executor>& executor : loaded.instances) {
    if (!plan.warm_up) break;
    RETURN_IF_ERROR(GatherAndRun(*executor, plan.signature, std::array{&*plan.warm_up}).status());
  }
  return std::move(loaded.instances);
}

// A library stays mapped until every thread that ran it has ended.
absl::StatusOr<Executors> StartInServer(const Plan& plan, Device device) {
  return std::async(std::launch::async, StartOnThisThread, std::cref(plan), device).get();
}

absl::StatusOr<Executors> StartInWorker(const Plan& plan, Device device, const ModelConfig& config,
                                        const Limits& limits, FaultObserver& faults) {
  LoadOrder load = {plan.package.library, device, plan.instances};
  // A merged run may rightly give more than any one request is allowed.
  if (!plan.signature.RowsDim()) load.max_output_size = limits.max_output_size;
  if (plan.warm_up) {
    std::string& bytes = load.warm_up.bytes;
    const auto reserve = [&](size_t size) {
      bytes.resize(size);
      return std::as_writable_bytes(std::span(bytes));
    };
    ASSIGN_OR_RETURN(const auto inputs,
                     Gather(plan.signature, std::array{&*plan.warm_up}, reserve));
    load.warm_up.inputs = Place(inputs, std::as_bytes(std::span(bytes)).data());
  }
  ASSIGN_OR_RETURN(
      const std::shared_ptr<Worker> worker,
      Worker::Start({std::move(load), {.core_files = config.core_files}, config.max_run_time},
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
    ASSIGN_OR_RETURN(Executors started,
                     model->plan_.isolated
                         ? StartInWorker(model->plan_, device, config, limits, model->incidents_)
                         : StartInServer(model->plan_, device),
                     WithContext(config.path.string(), _));
    std::ranges::move(started, std::back_inserter(executors));
  }
  const RunContext context = {model->signature(), metrics, model->incidents_,
                              model->plan_.stateful};
  model->batcher_.emplace(context, std::move(options), std::move(executors));
  return model;
}

}  // namespace aotiserve
