#include "runtime/serving/pipeline/pipeline.h"

#include <absl/container/flat_hash_map.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/executor/threads.h"
#include "runtime/serving/pipeline/pipeline_run.h"

namespace aotiserve {
namespace {

using Steps = std::vector<std::shared_ptr<const LoadedModel>>;

class Pipeline final : public Servable {
 public:
  Pipeline(PipelineWiring wiring, Steps steps, int64_t max_output_size, ModelMetrics& metrics)
      : wiring_(std::move(wiring)),
        steps_(std::move(steps)),
        max_output_size_(max_output_size),
        metrics_(metrics) {}

  const Signature& signature() const override { return wiring_.signature; }
  void Drain() override {}  // Its steps may go on serving others.

  Health health() override {
    Health worst = Health::kServing;
    for (const auto& step : steps_) worst = std::max(worst, step->servable->health());
    return worst;
  }

  Ticket Submit(Request request) override {
    const Ticket ticket = next_ticket_++;
    Completion done([this, ticket, reply = std::move(request.done)](Result result) mutable {
      Track(ticket, nullptr);
      std::move(reply)(std::move(result));
    });
    const auto run = std::make_shared<PipelineRun>(
        wiring_, steps_,
        Request{std::move(request.inputs), request.arrival, request.urgency, request.trace,
                std::move(done), request.caller, request.results},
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
  const Steps steps_;
  const int64_t max_output_size_;
  ModelMetrics& metrics_;
  std::atomic<Ticket> next_ticket_ = 0;

  Mutex mutex_;
  absl::flat_hash_map<Ticket, std::weak_ptr<PipelineRun>> runs_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<std::string> ReadFacts(const ModelConfig& config, const Steps& steps) {
  const auto& pipeline = std::get<PipelineConfig>(config.kind);
  nlohmann::json facts = nlohmann::json::object();
  if (!pipeline.info.empty()) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(pipeline.info, /*most_mib=*/16),
                     WithContext(pipeline.info.string(), _));
    facts = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!facts.is_object()) return Invalid(pipeline.info.string(), ": it is no JSON object");
  }
  if (!pipeline.hub_id.empty()) facts.emplace("model_id", pipeline.hub_id);
  for (const auto& step : steps) {
    const int64_t tokens = MaxBatchTokens(step->config);
    if (tokens != INT64_MAX) facts.emplace("max_batch_tokens", tokens);
  }
  return facts.dump();
}

std::string Summarise(const PipelineWiring& wiring) {
  const auto step = [](std::string* out, const auto& one) { *out += one.config.model; };
  const auto tensor = [](std::string* out, const TensorSpec& spec) { *out += spec.name; };
  return absl::StrCat("the steps ", absl::StrJoin(wiring.steps, ", ", step), "; it takes ",
                      absl::StrJoin(wiring.signature.inputs, ", ", tensor), "; it gives ",
                      absl::StrJoin(wiring.signature.outputs, ", ", tensor));
}

}  // namespace

absl::StatusOr<LoadedModel> LoadPipeline(const ModelConfig& config, Steps steps,
                                         int64_t max_output_size,
                                         std::shared_ptr<ModelMetrics> metrics) {
  std::vector<const Signature*> signatures;
  for (const auto& step : steps) signatures.push_back(&step->servable->signature());
  ASSIGN_OR_RETURN(PipelineWiring wiring, WirePipeline(config, signatures));
  ServableInfo info = {.summary = Summarise(wiring), .warnings = config.warnings};
  ASSIGN_OR_RETURN(info.facts, ReadFacts(config, steps));
  for (const auto& step : steps) {
    std::ranges::copy(step->info.packages, std::back_inserter(info.packages));
  }
  std::ranges::copy(wiring.signature.warnings, std::back_inserter(info.warnings));
  auto pipeline =
      std::make_unique<Pipeline>(std::move(wiring), std::move(steps), max_output_size, *metrics);
  return LoadedModel{config, std::move(metrics), std::move(info), std::move(pipeline)};
}

}  // namespace aotiserve
