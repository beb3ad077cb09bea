#include "runtime/serving/python/python_step.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/batching/batcher.h"
#include "runtime/executor/python/python_executor.h"

namespace aotiserve {
namespace {

// Its signature has no rows, so the batcher runs each request alone and as it was sent.
class PythonStep final : public Servable {
 public:
  // `metrics` must outlive this.
  PythonStep(DeclaredSignature declared, const ModelConfig& config, ModelMetrics& metrics)
      : declared_(std::move(declared)),
        metrics_(metrics),
        faults_(config.name, /*stateful=*/false, metrics),
        own_metrics_(config) {}

  const Signature& signature() const override { return declared_.signature; }
  Ticket Submit(Request request) override { return batcher_->Submit(std::move(request)); }
  void Cancel(Ticket ticket) override { batcher_->Cancel(ticket); }
  Health health() override { return batcher_->health(); }
  void Drain() override { batcher_->Drain(); }
  int64_t MeasureMemory() const override { return metrics_.MeasureWorkers(); }
  MetricFamilies CollectOwnMetrics() const override { return own_metrics_.Collect(); }

  absl::Status Start(const ModelConfig& config, const ServerConfig& server, std::stop_token stop) {
    ASSIGN_OR_RETURN(auto executors, StartPython(config, server, declared_, faults_, own_metrics_,
                                                 std::move(stop)));
    const BatchLimits limits = {.max_queue = config.batching.max_queue,
                                .max_queue_bytes = config.batching.max_queue_bytes};
    batcher_ = std::make_unique<Batcher>(signature(), signature(), RunContext{metrics_, faults_},
                                         Batcher::Options{.limits = limits}, std::move(executors));
    return absl::OkStatus();
  }

 private:
  const DeclaredSignature declared_;
  ModelMetrics& metrics_;
  FaultLog faults_;
  StepMetrics own_metrics_;
  std::unique_ptr<Batcher> batcher_;
};

}  // namespace

absl::StatusOr<LoadedModel> LoadPythonStep(const ModelConfig& config, const ServerConfig& server,
                                           std::shared_ptr<ModelMetrics> metrics,
                                           std::stop_token stop) {
  ASSIGN_OR_RETURN(DeclaredSignature declared, ReadDeclaredSignature(config));
  auto step = std::make_unique<PythonStep>(std::move(declared), config, *metrics);
  RETURN_IF_ERROR(WithContext(config.path.string(), step->Start(config, server, std::move(stop))));
  const int instances = config.instances.value_or(1);
  const auto& python = std::get<PythonConfig>(config.kind);
  ServableInfo info = {
      .devices = {Device()},
      .instances = instances,
      .summary = absl::StrCat(Counted(instances, "Python worker"), " for ", python.function,
                              python.starts_late ? ", on demand" : "")};
  return LoadedModel{config, std::move(metrics), std::move(info), std::move(step)};
}

}  // namespace aotiserve
