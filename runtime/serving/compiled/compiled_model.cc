#include "runtime/serving/compiled/compiled_model.h"

#include <algorithm>
#include <future>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/base/resources.h"
#include "runtime/batching/batcher.h"
#include "runtime/executor/gpu_claim.h"
#include "runtime/executor/threads.h"
#include "runtime/executor/worker/worker.h"
#include "runtime/probing/answer_check.h"

namespace aotiserve {
namespace {

using Executors = std::vector<std::unique_ptr<Executor>>;

constexpr double kUsualAudit = 0.01;
// A GPU takes about as long to launch a run's kernels as to compute that many tokens.
constexpr int64_t kFreePaddingOnGpu = 1024;

Batcher::RunsOn ChooseThreads(const Analysis& analysis, const ModelConfig& config) {
  using enum Batcher::RunsOn;
  if (analysis.deployment.isolated) return kSharedPool;
  // CUDA's libraries keep handles and workspaces for each thread, which the warm-up has made.
  if (analysis.deployment.devices[0].kind == Device::Kind::kCuda) return kOwnThreads;
  // A network thread never ends, has no helpers, and can trust only sizes to predict a run's time.
  const std::optional<WrapperFacts>& wrapper = analysis.package.wrapper;
  const bool suits_network = !analysis.package.stays_with_threads && ThreadsOf(config) == 1 &&
                             wrapper && wrapper->fixed_threads <= 1 && !wrapper->data_dependent &&
                             !wrapper->reads_values && config.package().op_libraries.empty();
  return suits_network ? kDispatchIfQuick : kSharedPool;
}

class CompiledModel final : public Servable {
 public:
  // `analysis` must have a verdict, and `metrics` must outlive this.
  CompiledModel(std::shared_ptr<const Analysis> analysis, const ModelConfig& config,
                ModelMetrics& metrics)
      : owner_(std::move(analysis)),
        analysis_(*owner_),
        verdict_(*analysis_.verdict),
        metrics_(metrics),
        file_size_(FileSize(config.path)),
        faults_(config.name, verdict_.stateful, metrics),
        answers_(analysis_.package.known_answers, verdict_, MaxBatchTokens(config),
                 analysis_.tolerance) {}

  const Signature& signature() const override { return verdict_.accepted; }
  Ticket Submit(Request request) override { return batcher_->Submit(std::move(request)); }
  void Cancel(Ticket ticket) override { batcher_->Cancel(ticket); }
  Health health() override { return batcher_->health(); }
  void Drain() override { batcher_->Drain(); }
  bool HoldsState() const override { return verdict_.stateful; }

  // Inside the server, nothing tells one model's memory from another's. Its weights are most of it.
  int64_t MeasureMemory() const override {
    return analysis_.deployment.isolated ? metrics_.MeasureWorkers() : file_size_;
  }

  std::string DescribeAnswers() const { return answers_.Describe(); }

  absl::Status Start(const ModelConfig& config, int instances, const Limits& limits,
                     Dispatch dispatch) {
    Executors executors;
    for (const Device& device : analysis_.deployment.devices) {
      ASSIGN_OR_RETURN(Executors started, StartOn(device, instances, config, limits));
      std::ranges::move(started, std::back_inserter(executors));
    }
    const BatchingConfig& batching = config.batching;
    const int64_t rows =
        std::min(verdict_.max_batch_size, batching.max_batch_size.value_or(INT64_MAX));
    Batcher::Options options = {
        .limits = {rows, batching.max_delay, batching.max_queue, batching.max_queue_bytes,
                   MaxBatchTokens(config)},
        .audit = {verdict_.batched.Merges() ? config.package().audit.value_or(kUsualAudit) : 0,
                  analysis_.tolerance, verdict_.typical_sizes},
        .dispatch = std::move(dispatch),
        .runs_on = ChooseThreads(analysis_, config),
        .threads = config.package().threads};
    if (analysis_.deployment.devices[0].kind == Device::Kind::kCpu) {
      options.cores = std::clamp(UsableCores() / instances, 1, ThreadsOf(config));
    } else {
      options.limits.free_padding = kFreePaddingOnGpu;
    }
    if (!verdict_.padding_hint.empty()) {
      options.padding_hint = absl::StrCat(
          config.name, ": requests of different shapes are running in separate batches. ",
          verdict_.padding_hint);
    }
    absl::Status prepared;
    int number = 0;
    if (analysis_.deployment.isolated) {  // A worker times its runs and warms up by itself.
      for (const auto& executor : executors) {
        RETURN_IF_ERROR(answers_.Check(*executor, Where(number++, instances)));
      }
    } else {
      options.hung_after = config.max_run_time;
      options.prepare = [&](Executor& executor) {
        if (prepared.ok()) prepared = WarmUp(executor);
        if (prepared.ok()) prepared = answers_.Check(executor, Where(number++, instances));
      };
    }
    batcher_.emplace(verdict_.batched, verdict_.compiled,
                     RunContext{metrics_, faults_, verdict_.stateful}, std::move(options),
                     std::move(executors));
    return prepared;
  }

 private:
  absl::StatusOr<Executors> StartOn(Device device, int instances, const ModelConfig& config,
                                    const Limits& limits) {
    ExecutorOptions options = {analysis_.package.library, device, instances};
    options.library.threads = config.package().threads;
    for (const UsableVariant& variant : verdict_.variants) {
      options.variants.push_back(
          {analysis_.package.variants[variant.index].library, variant.sizes});
    }
    // A merged run may rightly give more than any one request is allowed.
    if (!signature().RowsDim()) options.max_output_size = limits.max_output_size;
    if (!analysis_.deployment.isolated) {
      RETURN_IF_ERROR(ClaimForServer(device));
      // On a thread of its own, since a library stays mapped until every thread that ran it ends.
      ASSIGN_OR_RETURN(auto loaded, std::async(std::launch::async, LoadLibrary, options).get());
      return std::move(loaded.instances);
    }
    ASSIGN_OR_RETURN(
        const auto worker,
        Worker::Start({.executor = options,
                       .warm_up = verdict_.warm_up,
                       .starts_cold = AnswersWarmUp(),
                       .process = {.core_files = config.core_files},
                       .time_limit = config.max_run_time,
                       .faults = &faults_,
                       .check_files = [this] { return analysis_.package.folder->Restore(); }}));
    return worker->MakeExecutors();
  }

  // On the CPU any run will do as a warm-up, so the known answers add little to a start.
  bool AnswersWarmUp() const {
    return !answers_.empty() && verdict_.variants.empty() &&
           analysis_.deployment.devices[0].kind == Device::Kind::kCpu;
  }

  absl::Status WarmUp(Executor& executor) {
    if (verdict_.warm_up.inputs.empty() || AnswersWarmUp()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const WarmUpReport report, executor.WarmUp(verdict_.warm_up).ToStatusOr());
    if (!report.warning.empty()) faults_.OnWarning(report.warning);
    return executor.Reserve(verdict_.warm_up.MostBytes()).status();
  }

  // Names one of all the executors, of which each device has `instances`.
  std::string Where(int number, int instances) const {
    return absl::StrCat("on ", analysis_.deployment.devices[number / instances].ToString(),
                        ", in instance ", number % instances + 1,
                        analysis_.deployment.isolated ? " of its worker" : "");
  }

  const std::shared_ptr<const Analysis> owner_;
  const Analysis& analysis_;
  const ProbeVerdict& verdict_;
  ModelMetrics& metrics_;
  const int64_t file_size_;
  FaultLog faults_;
  AnswerCheck answers_;
  std::optional<Batcher> batcher_;
};

absl::StatusOr<std::unique_ptr<CompiledModel>> Start(std::shared_ptr<const Analysis> analysis,
                                                     const ModelConfig& config, int instances,
                                                     const Limits& limits, ModelMetrics& metrics,
                                                     Dispatch dispatch) {
  auto model = std::make_unique<CompiledModel>(std::move(analysis), config, metrics);
  RETURN_IF_ERROR(model->Start(config, instances, limits, std::move(dispatch)));
  return model;
}

void DropGraphs(std::string_view why, ProbeVerdict& verdict) {
  verdict.warm_up.graphs.clear();
  verdict.batched.graph_sizes.clear();
  verdict.accepted.graph_sizes.clear();
  verdict.accepted.warnings.push_back(absl::StrCat(kNoGraphs, why));
}

ServableInfo Describe(const Analysis& analysis, const CompiledModel& model) {
  const Deployment& deployment = analysis.deployment;
  std::vector<std::string> parts = {
      analysis.DescribeDevices() + (deployment.isolated ? ", in a worker" : ""),
      analysis.DescribeVariants(), model.DescribeAnswers(), analysis.DescribeMerging()};
  std::erase(parts, "");
  return {analysis.verdict->batched.Merges() ? analysis.verdict->max_batch_size : 0,
          deployment.devices,
          deployment.instances,
          absl::StrJoin(parts, "; "),
          analysis.Warnings(),
          analysis.verdict->stateful};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Servable>> StartCompiledModel(
    std::shared_ptr<const Analysis> analysis, const ModelConfig& config, int instances,
    const Limits& limits, ModelMetrics& metrics, Dispatch dispatch) {
  ASSIGN_OR_RETURN(
      auto model,
      Start(std::move(analysis), config, instances, limits, metrics, std::move(dispatch)),
      WithContext(config.path.string(), _));
  return model;
}

absl::StatusOr<LoadedModel> LoadCompiledModel(const ModelConfig& config, const ServerConfig& server,
                                              std::shared_ptr<ModelMetrics> metrics,
                                              Dispatch dispatch, std::stop_token stop) {
  std::unique_lock<std::mutex> gpu_turn;
  ASSIGN_OR_RETURN(Analysis analysis, Analyse(config, server.CacheFolder(), stop, gpu_turn));
  // Stopping fails the remaining probes, so the verdict is worthless.
  if (stop.stop_requested()) return ShuttingDown();
  RETURN_IF_ERROR(analysis.verdict.status());
  const auto shared = std::make_shared<Analysis>(std::move(analysis));
  const auto start = [&] {
    return Start(shared, config, shared->deployment.instances, server.limits, *metrics, dispatch);
  };
  absl::StatusOr<std::unique_ptr<CompiledModel>> model = start();
  // If the answers are right without the graphs, then only those were at fault.
  if (absl::IsDataLoss(model.status()) && !shared->verdict->warm_up.graphs.empty()) {
    DropGraphs(model.status().message(), *shared->verdict);
    model = start();
  }
  RETURN_IF_ERROR(WithContext(config.path.string(), model.status()));
  ServableInfo info = Describe(*shared, **model);
  info.packages = {{info.max_batch_size > 0, shared->DescribeMerging(),
                    info.devices[0].kind == Device::Kind::kCuda, metrics}};
  return LoadedModel{config, std::move(metrics), std::move(info), *std::move(model)};
}

}  // namespace aotiserve
