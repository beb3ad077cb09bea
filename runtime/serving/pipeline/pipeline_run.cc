#include "runtime/serving/pipeline/pipeline_run.h"

#include <algorithm>

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/executor/executor.h"

namespace aotiserve {
namespace {

// Empty if the model takes each request whole.
absl::StatusOr<std::vector<int64_t>> ReadLengths(const Tensor& tensor, const Signature& signature,
                                                 const ValidInputs& inputs) {
  std::vector<int64_t> lengths;
  const std::optional<int> length_dim = signature.LengthDim();
  if (!length_dim) return lengths;
  const int64_t rows = inputs.tensors[0].shape[0];
  const int64_t padded = inputs.dims[*length_dim];
  if (!IsInteger(tensor.dtype) || tensor.shape != Shape{rows} || FindOutside(tensor, {0, padded})) {
    return Invalid("its `lengths` must hold a length from 0 to ", padded, " for each of ", rows,
                   " rows");
  }
  // A row keeps enough of its padding to be a size that the model takes.
  const Dim& dim = signature.dims[*length_dim];
  std::vector<int64_t> dims = inputs.dims;
  lengths.reserve(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t length = std::max(tensor.IntegerAt(row), 1L);
    const int64_t least =
        dim.role == Dim::Role::kPadded ? dim.widened.value_or(dim.bounds).min : dim.RoundUp(length);
    dims[*length_dim] = std::min(std::max(length, least), padded);
    lengths.push_back(signature.Allows(dims) ? dims[*length_dim] : padded);
  }
  return lengths;
}

// A model that gives a row for each row, and cannot run on none, need not run to give none.
std::optional<std::vector<Tensor>> AnswerToNoRows(const Signature& signature,
                                                  std::span<const NamedTensor> given) {
  const auto is_empty = [](const NamedTensor& one) {
    return !one.tensor.shape.empty() && one.tensor.shape[0] == 0;
  };
  if (given.empty() || !std::ranges::all_of(given, is_empty)) return std::nullopt;
  const Formula& rows = signature.inputs[*signature.inputs.Find(given[0].name)].shape[0];
  if (!rows.AsSymbol() || signature.dims[*rows.AsSymbol()].Accepts(0)) return std::nullopt;
  std::vector<Tensor> outputs;
  for (const TensorSpec& spec : signature.outputs) {
    if (spec.shape.empty() || spec.shape[0] != rows) return std::nullopt;
    Shape shape = spec.StaticShape();
    std::ranges::replace(shape, -1, 0);
    outputs.push_back({spec.dtype, std::move(shape)});
  }
  return outputs;
}

}  // namespace

PipelineRun::PipelineRun(const PipelineWiring& wiring,
                         std::span<const std::shared_ptr<const LoadedModel>> models,
                         Request request, int64_t max_output_size)
    : wiring_(wiring),
      max_output_size_(max_output_size),
      request_(std::move(request)),
      slots_(wiring.slots),
      stages_(models.size()) {
  for (size_t i = 0; i < models.size(); ++i) stages_[i].model = models[i].get();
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
    for (const Event& event : events) End(stages_[event.stage], Publish(event.stage, event.result));
    // A step's inputs come from earlier steps, so one pass in their order starts all that can.
    for (size_t i = 0; i < stages_.size() && status_.ok(); ++i) StartIfReady(i);
    if (!status_.ok() && !std::exchange(has_cancelled_, true)) {
      for (const Stage& stage : stages_) {
        if (stage.running) stage.model->servable->Cancel(stage.ticket);
      }
    }
    if (std::ranges::none_of(stages_, &Stage::running)) {
      events.clear();  // The budget counts their tensors only until the reply.
      return Reply();
    }
  }
}

void PipelineRun::StartIfReady(size_t index) {
  const PipelineWiring::Step& wired = wiring_.steps[index];
  Stage& stage = stages_[index];
  const auto is_filled = [&](const auto& port) { return slots_[port.slot].has_value(); };
  const bool has_lengths = !wired.lengths || slots_[*wired.lengths];
  if (stage.started || !has_lengths || !std::ranges::all_of(wired.inputs, is_filled)) return;
  stage.started = stage.running = true;
  stage.start = MonotonicNow();
  if (RequestSpan* span = request_.trace.span) {
    stage.span = span->StartStep(stage.model->config.name, stage.model->config.version);
  }
  if (const absl::Status refused = Submit(index); !refused.ok()) End(stage, refused);
}

absl::Status PipelineRun::Submit(size_t index) {
  const PipelineWiring::Step& wired = wiring_.steps[index];
  Stage& stage = stages_[index];
  std::vector<NamedTensor> given;
  given.reserve(wired.inputs.size());
  for (const auto& [name, slot] : wired.inputs) given.push_back({name, slots_[slot].value()});
  const Signature& signature = stage.model->servable->signature();
  if (const std::optional<std::vector<Tensor>> empty = AnswerToNoRows(signature, given)) {
    End(stage, Publish(index, *empty));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(signature, std::move(given)));
  const double bytes = OutputBytes(signature, inputs.dims);
  RETURN_IF_ERROR(CheckOutputSize(bytes, max_output_size_).status());
  if (request_.results != nullptr) {
    RETURN_IF_ERROR(request_.results->CheckSize(bytes));
  }
  std::vector<int64_t> lengths;
  if (wired.lengths) {
    ASSIGN_OR_RETURN(lengths, ReadLengths(slots_[*wired.lengths].value(), signature, inputs));
  }
  TraceContext trace = request_.trace;
  trace.span = stage.span.get();
  Completion done([self = shared_from_this(), index](Result result) {
    {
      const MutexLock lock(self->mutex_);
      self->events_.push_back({index, std::move(result)});
    }
    self->Advance();
  });
  stage.ticket = stage.model->servable->Submit({std::move(inputs), stage.start, request_.urgency,
                                                trace, std::move(done), request_.caller,
                                                request_.results, std::move(lengths)});
  return absl::OkStatus();
}

absl::Status PipelineRun::Publish(size_t index, const Result& result) {
  RETURN_IF_ERROR(result.status());
  for (const auto& [name, slot] : wiring_.steps[index].outputs) {
    ASSIGN_OR_RETURN(const size_t i,
                     stages_[index].model->servable->signature().outputs.Find(name));
    slots_[slot] = (*result)[i];
  }
  return absl::OkStatus();
}

void PipelineRun::End(Stage& stage, const absl::Status& status) {
  stage.running = false;
  stage.model->metrics->OnReply(status.code(), MonotonicNow() - stage.start);
  if (stage.span) stage.span->End(status);
  if (!status.ok()) status_.Update(WithContext("step " + Quote(stage.model->config.name), status));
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
