#include "runtime/serving/pipeline_run.h"

#include <algorithm>

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/batching/gather.h"

namespace aotiserve {
namespace {

// Enough to keep a model's instances busy, and few enough to leave its queue to other callers.
constexpr size_t kMostGroupsAtOnce = 4;

}  // namespace

PipelineRun::PipelineRun(const PipelineWiring& wiring,
                         std::span<const std::shared_ptr<const LoadedModel>> models,
                         Request request, int64_t max_output_size)
    : wiring_(wiring),
      max_output_size_(max_output_size),
      request_(std::move(request)),
      slots_(wiring.slots),
      steps_(models.size()) {
  for (size_t i = 0; i < models.size(); ++i) steps_[i].model = models[i].get();
  for (size_t i = 0; i < wiring.input_slots.size(); ++i) {
    slots_[wiring.input_slots[i]] = std::move(request_.inputs.tensors[i]);
  }
}

void PipelineRun::Start() { Advance(); }

void PipelineRun::Cancel() {
  {
    const MutexLock lock(mutex_);
    caller_left_ = true;
  }
  Advance();
}

void PipelineRun::Advance() {
  {
    const MutexLock lock(mutex_);
    changed_ = true;
    if (std::exchange(advancing_, true)) return;
  }
  for (;;) {
    std::vector<Event> events;
    {
      const MutexLock lock(mutex_);
      advancing_ = std::exchange(changed_, false);
      if (!advancing_) return;
      events.swap(events_);
      if (caller_left_) status_.Update(CallerHasLeft());
    }
    for (Event& event : events) Handle(std::move(event));
    for (size_t i = 0; i < steps_.size(); ++i) Drive(i);
    if (!status_.ok() && !std::exchange(has_cancelled_, true)) {
      for (size_t i = 0; i < steps_.size(); ++i) {
        for (const auto& [call, ticket] : steps_[i].running) {
          steps_[i].model->servable->Cancel(ticket);
        }
        Drive(i);
      }
    }
    const auto is_busy = [](const Step& step) { return step.started && !step.over; };
    if (std::ranges::none_of(steps_, is_busy)) return Reply();
  }
}

void PipelineRun::Handle(Event event) {
  Step& step = steps_[event.step];
  step.running.erase(event.call);
  if (event.result.ok()) {
    step.results[event.call] = *std::move(event.result);
    return;
  }
  step.status.Update(event.result.status());
  FailWith(step);
}

void PipelineRun::FailWith(const Step& step) {
  status_.Update(WithContext("step " + Quote(step.model->config.name), step.status));
}

// A step's inputs come from earlier steps, so one pass in their order starts all that can start.
void PipelineRun::Drive(size_t index) {
  const PipelineWiring::Step& wired = wiring_.steps[index];
  Step& step = steps_[index];
  if (step.over) return;
  if (!step.started) {
    const auto is_filled = [&](const auto& port) { return slots_[port.slot].has_value(); };
    const bool has_lengths = !wired.lengths || slots_[*wired.lengths];
    if (!status_.ok() || !has_lengths || !std::ranges::all_of(wired.inputs, is_filled)) return;
    step.status = Prepare(wired, step);
  }
  while (status_.ok() && step.status.ok() && step.calls_made < step.results.size() &&
         step.running.size() < kMostGroupsAtOnce) {
    Call(index);
  }
  if (step.running.empty()) {
    if (step.calls_made < step.results.size()) {
      step.status.Update(absl::CancelledError("its pipeline has given up"));
    }
    if (step.status.ok() && status_.ok()) step.status = Publish(wired, step);
    step.over = true;
    step.model->metrics->OnReply(step.status.code(), MonotonicNow() - step.start);
    if (step.span) step.span->End(step.status);
  }
  if (!step.status.ok()) FailWith(step);
}

absl::Status PipelineRun::Prepare(const PipelineWiring::Step& wired, Step& step) {
  step.started = true;
  step.start = MonotonicNow();
  const ModelConfig& config = step.model->config;
  if (RequestSpan* span = request_.trace.span) {
    step.span = span->StartStep(config.name, config.version);
  }
  std::vector<NamedTensor> given;
  given.reserve(wired.inputs.size());
  for (const auto& [name, slot] : wired.inputs) given.push_back({name, slots_[slot].value()});
  const Signature& signature = step.model->servable->signature();
  ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(signature, std::move(given)));
  RETURN_IF_ERROR(CheckOutputSize(OutputBytes(signature, inputs.dims), max_output_size_).status());
  if (wired.lengths && LengthGroups::Suits(signature)) {
    ASSIGN_OR_RETURN(step.groups, LengthGroups::Make(signature, std::move(inputs),
                                                     slots_[*wired.lengths].value()));
  } else {
    step.inputs = std::move(inputs);
  }
  step.results.resize(step.groups ? step.groups->size() : 1);
  return absl::OkStatus();
}

void PipelineRun::Call(size_t index) {
  Step& step = steps_[index];
  const size_t call = step.calls_made++;
  absl::StatusOr<ValidInputs> inputs =
      step.groups ? step.groups->InputsOf(call) : std::move(step.inputs);
  step.status = inputs.status();
  if (!inputs.ok()) return;
  TraceContext trace = request_.trace;
  trace.span = step.span.get();
  Completion done([self = shared_from_this(), index, call](Result result) {
    {
      const MutexLock lock(self->mutex_);
      self->events_.push_back({index, call, std::move(result)});
    }
    self->Advance();
  });
  step.running[call] =
      step.model->servable->Submit({*std::move(inputs), MonotonicNow(), request_.urgency, trace,
                                    std::move(done), request_.caller});
}

absl::Status PipelineRun::Publish(const PipelineWiring::Step& wired, Step& step) {
  ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                   step.groups ? step.groups->Join(std::move(step.results))
                               : Result(std::move(step.results[0])));
  for (const auto& [name, slot] : wired.outputs) {
    ASSIGN_OR_RETURN(const size_t i, step.model->servable->signature().outputs.Find(name));
    slots_[slot] = outputs[i];
  }
  return absl::OkStatus();
}

void PipelineRun::Reply() {
  std::vector<Tensor> outputs;
  if (status_.ok()) {
    for (const size_t slot : wiring_.output_slots) outputs.push_back(slots_[slot].value());
  }
  slots_.clear();
  std::move(request_.done)(status_.ok() ? Result(std::move(outputs)) : status_);
}

}  // namespace aotiserve
