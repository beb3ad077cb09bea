#include "runtime/serving/pipeline.h"

#include <absl/container/flat_hash_map.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/serving/pipeline_run.h"

namespace aotiserve {
namespace {

absl::StatusOr<std::vector<ServableHandle>> FindSteps(std::span<const StepConfig> steps,
                                                      const ModelFinder& find) {
  std::vector<ServableHandle> models;
  models.reserve(steps.size());
  for (const StepConfig& step : steps) {
    absl::StatusOr<ServableHandle> model = find(step.model, step.version);
    if (!model.ok()) {
      return absl::UnavailableError(absl::StrCat("it needs its step ", Quote(step.model), ", but ",
                                                 model.status().message()));
    }
    models.push_back(*std::move(model));
  }
  return models;
}

// The manifest has no cycle, but a pipeline that could not be replaced may still close one.
bool Reaches(const ModelConfig& from, const std::string& name, const ModelFinder& find) {
  return std::ranges::any_of(from.steps, [&](const StepConfig& step) {
    const absl::StatusOr<ServableHandle> model = find(step.model, step.version);
    return step.model == name || (model.ok() && Reaches((*model)->config, name, find));
  });
}

// Its steps queue, batch and drain by themselves, and each reports its own health.
class Pipeline final : public Servable {
 public:
  Pipeline(PipelineWiring wiring, std::vector<StepConfig> steps, ModelFinder find,
           int64_t max_output_size, ModelMetrics& metrics)
      : wiring_(std::move(wiring)),
        steps_(std::move(steps)),
        find_(std::move(find)),
        max_output_size_(max_output_size),
        metrics_(metrics) {}

  const Signature& signature() const override { return wiring_.signature; }
  Health health() override { return Health::kServing; }
  void Drain() override {}

  Ticket Submit(Request request) override {
    absl::StatusOr<std::vector<ServableHandle>> models = FindSteps(steps_, find_);
    if (!models.ok()) {
      metrics_.OnRefusal(Refusal::kDown);
      std::move(request.done)(models.status());
      return kNoTicket;
    }
    const Ticket ticket = next_ticket_++;
    Completion done([this, ticket, reply = std::move(request.done)](Result result) mutable {
      Track(ticket, nullptr);
      std::move(reply)(std::move(result));
    });
    const auto run = std::make_shared<PipelineRun>(
        wiring_, *std::move(models),
        Request{std::move(request.inputs), request.arrival, request.urgency, request.trace,
                std::move(done), request.caller},
        max_output_size_);
    Track(ticket, run);
    run->Start();
    return ticket;
  }

  void Cancel(Ticket ticket) override {
    std::shared_ptr<PipelineRun> run;
    {
      const MutexLock lock(mutex_);
      if (const auto found = runs_.find(ticket); found != runs_.end()) run = found->second.lock();
    }
    if (run != nullptr) run->Cancel();
  }

 private:
  void Track(Ticket ticket, const std::shared_ptr<PipelineRun>& run) {
    const MutexLock lock(mutex_);
    if (run == nullptr) {
      runs_.erase(ticket);
    } else {
      runs_[ticket] = run;
    }
    metrics_.SetQueueState({.in_flight = std::ssize(runs_)});
  }

  const PipelineWiring wiring_;
  const std::vector<StepConfig> steps_;
  const ModelFinder find_;
  const int64_t max_output_size_;
  ModelMetrics& metrics_;
  std::atomic<Ticket> next_ticket_ = 0;

  Mutex mutex_;
  absl::flat_hash_map<Ticket, std::weak_ptr<PipelineRun>> runs_ ABSL_GUARDED_BY(mutex_);
};

std::string Summarise(const PipelineWiring& wiring) {
  const auto step = [](std::string* out, const auto& one) { *out += one.config.model; };
  const auto tensor = [](std::string* out, const TensorSpec& spec) { *out += spec.name; };
  return absl::StrCat("the steps ", absl::StrJoin(wiring.steps, ", ", step), "; it takes ",
                      absl::StrJoin(wiring.signature.inputs, ", ", tensor), "; it gives ",
                      absl::StrJoin(wiring.signature.outputs, ", ", tensor));
}

}  // namespace

absl::StatusOr<LoadedModel> LoadPipeline(const ModelConfig& config, ModelFinder find,
                                         int64_t max_output_size,
                                         std::shared_ptr<ModelMetrics> metrics) {
  ASSIGN_OR_RETURN(const std::vector<ServableHandle> models, FindSteps(config.steps, find));
  if (Reaches(config, config.name, find)) {
    return absl::FailedPreconditionError(
        "its steps form a cycle with a pipeline that still serves");
  }
  std::vector<const Signature*> signatures;
  signatures.reserve(models.size());
  for (const ServableHandle& model : models) signatures.push_back(&model->servable->signature());
  ASSIGN_OR_RETURN(PipelineWiring wiring, WirePipeline(config, signatures));
  ServableInfo info = {.summary = Summarise(wiring), .warnings = config.warnings};
  std::ranges::copy(wiring.signature.warnings, std::back_inserter(info.warnings));
  auto pipeline = std::make_unique<Pipeline>(std::move(wiring), config.steps, std::move(find),
                                             max_output_size, *metrics);
  return LoadedModel{config, std::move(metrics), std::move(info), std::move(pipeline)};
}

}  // namespace aotiserve
