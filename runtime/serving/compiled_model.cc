#include "runtime/serving/compiled_model.h"

#include <future>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/batching/batcher.h"
#include "runtime/executor/worker/worker.h"
#include "runtime/serving/analysis.h"

namespace aotiserve {
namespace {

using Executors = std::vector<std::unique_ptr<Executor>>;

// The batcher's threads end with the model, which lets the system unmap its library.
class CompiledModel final : public Servable {
 public:
  // `analysis` must have a verdict, and `metrics` must outlive this.
  CompiledModel(Analysis analysis, const std::string& name, ModelMetrics& metrics)
      : analysis_(std::move(analysis)),
        verdict_(*analysis_.verdict),
        metrics_(metrics),
        faults_(name, verdict_.stateful, metrics) {}

  const Signature& signature() const override { return verdict_.accepted; }
  Ticket Submit(Request request) override { return batcher_->Submit(std::move(request)); }
  void Cancel(Ticket ticket) override { batcher_->Cancel(ticket); }
  Health health() override { return batcher_->health(); }
  void Drain() override { batcher_->Drain(); }

  absl::Status Start(const ModelConfig& config, const Limits& limits, Dispatch dispatch) {
    Executors executors;
    for (const Device& device : analysis_.deployment.devices) {
      ASSIGN_OR_RETURN(Executors started, StartOn(device, config, limits));
      std::ranges::move(started, std::back_inserter(executors));
    }
    const BatchingConfig& batching = config.batching;
    Batcher::Options options = {
        .limits = {verdict_.max_batch_size, batching.max_delay, batching.max_queue,
                   batching.max_queue_bytes, batching.max_batch_tokens},
        .audit = {config.audit, analysis_.tolerance, verdict_.typical_sizes},
        .dispatch = std::move(dispatch)};
    if (!verdict_.padding_hint.empty()) {
      options.padding_hint = absl::StrCat(
          config.name, ": requests of different shapes are running in separate batches. ",
          verdict_.padding_hint);
    }
    absl::Status warmed;
    if (!analysis_.deployment.isolated) {  // A worker times its runs and warms up by itself.
      options.hung_after = config.max_run_time;
      options.prepare = [&](Executor& executor) {
        if (warmed.ok()) warmed = WarmUp(executor);
      };
    }
    batcher_.emplace(verdict_.batched, verdict_.compiled,
                     RunContext{metrics_, faults_, verdict_.stateful}, std::move(options),
                     std::move(executors));
    return warmed;
  }

 private:
  absl::StatusOr<Executors> StartOn(Device device, const ModelConfig& config,
                                    const Limits& limits) {
    ExecutorOptions options = {analysis_.package.library, device, analysis_.deployment.instances};
    // A merged run may rightly give more than any one request is allowed.
    if (!signature().RowsDim()) options.max_output_size = limits.max_output_size;
    if (!analysis_.deployment.isolated) {
      // On a thread of its own, since a library stays mapped until every thread that ran it ends.
      ASSIGN_OR_RETURN(auto loaded, std::async(std::launch::async, LoadLibrary, options).get());
      return std::move(loaded.instances);
    }
    ASSIGN_OR_RETURN(
        const auto worker,
        Worker::Start({.executor = options,
                       .warm_up = verdict_.warm_up,
                       .process = {.core_files = config.core_files},
                       .time_limit = config.max_run_time,
                       .faults = &faults_,
                       .check_files = [this] { return analysis_.package.folder->Restore(); }}));
    return worker->MakeExecutors();
  }

  absl::Status WarmUp(Executor& executor) {
    if (verdict_.warm_up.inputs.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const WarmUpReport report, executor.WarmUp(verdict_.warm_up).ToStatusOr());
    if (!report.warning.empty()) faults_.OnWarning(report.warning);
    return executor.Reserve(verdict_.warm_up.MostBytes()).status();
  }

  const Analysis analysis_;
  const ProbeVerdict& verdict_;
  ModelMetrics& metrics_;
  FaultLog faults_;
  std::optional<Batcher> batcher_;
};

ServableInfo Describe(const Analysis& analysis) {
  const Deployment& deployment = analysis.deployment;
  return {analysis.verdict->batched.Merges() ? analysis.verdict->max_batch_size : 0,
          deployment.devices,
          deployment.instances,
          absl::StrCat(analysis.DescribeDevices(), deployment.isolated ? ", in a worker; " : "; ",
                       analysis.DescribeMerging()),
          analysis.Warnings(),
          analysis.verdict->stateful};
}

}  // namespace

absl::StatusOr<LoadedModel> LoadCompiledModel(const ModelConfig& config, const ServerConfig& server,
                                              std::shared_ptr<ModelMetrics> metrics,
                                              Dispatch dispatch, std::stop_token stop) {
  std::unique_lock<std::mutex> gpu_turn;
  ASSIGN_OR_RETURN(Analysis analysis, Analyse(config, server.CacheFolder(), stop, gpu_turn));
  // Stopping fails the remaining probes, so the verdict is worthless.
  if (stop.stop_requested()) return ShuttingDown();
  RETURN_IF_ERROR(analysis.verdict.status());
  ServableInfo info = Describe(analysis);
  auto model = std::make_unique<CompiledModel>(std::move(analysis), config.name, *metrics);
  RETURN_IF_ERROR(
      WithContext(config.path.string(), model->Start(config, server.limits, std::move(dispatch))));
  return LoadedModel{config, std::move(metrics), std::move(info), std::move(model)};
}

}  // namespace aotiserve
