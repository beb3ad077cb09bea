#include "runtime/batching/run_batch.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/batching/jagged.h"
#include "runtime/telemetry/tracer.h"
#include "runtime/tensor/compare.h"

namespace aotiserve {
namespace {

using enum Failure::Kind;
using Tensors = std::vector<Tensor>;  // One request's outputs.

RunReport Report(const Signature& signature, Requests requests, absl::Duration took) {
  RunReport report = {.requests = std::ssize(requests), .took = took};
  for (const ValidInputs* request : requests) {
    report.rows += RowsOf(signature, *request);
    report.bytes += BytesOf(request->tensors);
  }
  std::vector<int64_t> dims = RunDims(signature, requests);
  if (const std::optional<size_t> rows_dim = signature.RowsDim()) {
    report.filler_rows = std::exchange(dims[*rows_dim], report.rows) - report.rows;
  }
  // Text is longer than its shape says.
  report.padding_bytes = std::max<int64_t>(InputBytes(signature, dims) - report.bytes, 0);
  return report;
}

bool EndedWorker(const Failure& failure) {
  return failure.kind == kCrashed || failure.kind == kWorkerLost;
}

// Whether `input` holds a value that could have caused `failure`. Only a run can prove that it did.
bool IsSuspect(const Tensor& input, const Failure& failure) {
  return IsInteger(input.dtype) && FindOutside(input, failure.safe_values);
}

// The manifest lines that would have refused `request` on arrival. Empty if there are none.
std::string SuggestRange(const Signature& signature, const ValidInputs& request,
                         const Failure& failure) {
  std::vector<std::string> choices;
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    if (!IsSuspect(request.tensors[i], failure)) continue;
    const TensorSpec& spec = signature.inputs[i];
    const auto [min, max] = failure.safe_values;
    choices.push_back(absl::StrCat("`inputs: {", Quote(spec.name), ": {range: [", min, ", ",
                                   std::min(max, LimitsOf(spec.dtype).max), "]}}`"));
  }
  if (choices.empty()) return "";
  return absl::StrCat("to refuse such a request on arrival, add ", absl::StrJoin(choices, " or "),
                      " to the manifest");
}

// Runs a batch, and then ever smaller parts of it, until each request has a result or failed alone.
class BatchRetrier {
 public:
  BatchRetrier(Executor& executor, const RunContext& context, const Batch& batch,
               absl::FunctionRef<void()> on_retry)
      : executor_(executor),
        context_(context),
        signature_(batch.signature()),
        pieces_(batch.pieces),
        requests_(batch.requests),
        on_retry_(on_retry) {}

  BatchOutcome AnswerAll() && {
    Group all(pieces_.size());
    std::iota(all.begin(), all.end(), 0);
    const Job& first = *pieces_[0].job();
    if (first.is_retry) context_.metrics.OnRetry();
    if (first.is_retry || first.suspect) executor_.SetExclusive(exclusive_ = true);
    outcome_.results.resize(pieces_.size());
    RunUntilAnswered(all);
    executor_.SetExclusive(false);
    for (const size_t i : all) RefuseOverflow(i);
    outcome_.device_lost = fatal_.Is(kDeviceLost);
    return std::move(outcome_);
  }

 private:
  using Group = std::vector<size_t>;  // Positions in the batch.

  std::function<bool(size_t)> IsAbandoned() const {
    return [this](size_t i) { return pieces_[i].job()->abandoned.load(); };
  }

  void RunUntilAnswered(const Group& group) {
    std::vector<const ValidInputs*> requests;
    requests.reserve(group.size());
    for (const size_t i : group) requests.push_back(&pieces_[i].inputs());
    const bool was_exclusive = exclusive_;
    FailureOr<std::vector<Tensors>> ran = Run(requests);
    if (!ran.ok() && DeservesAnotherRun(group, ran.failure(), was_exclusive)) ran = Run(requests);

    std::vector<Result>& results = outcome_.results;
    if (ran.ok()) {
      for (size_t i = 0; i < group.size(); ++i) results[group[i]] = std::move(ran.value()[i]);
    } else if (!fatal_.ok()) {
      for (const size_t i : group) results[i] = fatal_.status();
    } else if (group.size() == 1) {
      FailureOr<Tensors> own = RunInHalves(*pieces_[group[0]].job(), *requests[0], ran.failure());
      results[group[0]] =
          own.ok() ? Result(std::move(own).value()) : Blame(group[0], own.failure());
    } else {
      for (const Group& part : Divide(group, ran.failure())) Retry(part);
    }
  }

  // Nothing runs again for a caller who has left.
  void Retry(const Group& group) {
    Group wanted;
    for (const size_t i : group) {
      outcome_.results[i] = CallerHasLeft();
      if (!pieces_[i].job()->abandoned) wanted.push_back(i);
    }
    if (!wanted.empty()) RunUntilAnswered(wanted);
  }

  FailureOr<std::vector<Tensors>> Run(Requests requests) {
    RETURN_IF_FAILED(fatal_);
    const bool first = runs_++ == 0;
    if (!first) {
      RETURN_IF_FAILED(fatal_ = executor_.RestartIfDead());  // That is no part of a run's time.
      context_.metrics.OnRetry();
      on_retry_();
    }
    const absl::Time start = MonotonicNow();
    FailureOr<Outputs> outputs = GatherAndRun(executor_, signature_, requests);
    const absl::Duration took = MonotonicNow() - start;
    RunReport report = Report(signature_, requests, took);
    report.requests = std::min(report.requests, requests_);
    context_.metrics.OnRun(report);
    outcome_.staged_bytes = std::max(outcome_.staged_bytes, report.bytes + report.padding_bytes);
    if (outputs.ok()) {
      if (first) outcome_.took = took;
      int64_t bytes = report.bytes + report.padding_bytes;
      for (const auto& output : outputs.value()) bytes += output ? std::ssize(output->bytes) : 0;
      outcome_.staged_bytes = std::max(outcome_.staged_bytes, bytes);
      return Scatter(signature_, outputs.value(), requests);
    }

    const Failure& failure = outputs.failure();
    if (EndedWorker(failure) || failure.kind == kOutOfMemory) {
      executor_.SetExclusive(exclusive_ = true);
    }
    if (failure.kind == kDeviceLost) {
      context_.faults.OnFailure(failure.message, "the server must restart");
    }
    if (failure.kind == kDeviceLost || failure.kind == kCannotRestart) fatal_ = failure;
    return failure;
  }

  // A death or a lack of memory may be the doing of another instance, or of something outside.
  bool DeservesAnotherRun(const Group& group, const Failure& failure, bool was_exclusive) const {
    if (context_.stateful || std::ranges::all_of(group, IsAbandoned())) return false;
    const bool alone = group.size() == 1;
    if (failure.kind == kOutOfMemory) return alone && !was_exclusive;
    return failure.kind == kWorkerLost &&
           (alone || (!was_exclusive && Suspects(group, failure).empty()));
  }

  Group Suspects(Group group, const Failure& failure) const {
    const auto suspect = [&](const Tensor& input) { return IsSuspect(input, failure); };
    std::erase_if(group, [&](size_t i) {
      return std::ranges::none_of(pieces_[i].inputs().tensors, suspect);
    });
    return group;
  }

  // Suspects go last, so that the others wait for no second restart.
  std::vector<Group> Divide(Group group, const Failure& failure) {
    Group alone = Suspects(group, failure);
    // Halving costs a restart for each half that fails, and a restart outlasts many runs.
    if (alone.empty() && EndedWorker(failure)) alone = group;
    if (alone.empty()) {
      const auto middle = group.begin() + std::ssize(group) / 2;
      return {Group(group.begin(), middle), Group(middle, group.end())};
    }
    std::erase_if(group, [&](size_t i) { return std::ranges::binary_search(alone, i); });
    std::vector<Group> parts;
    if (!group.empty()) parts.push_back(std::move(group));
    for (const size_t i : alone) {
      if (EndedWorker(failure)) {
        outcome_.crashes.push_back({i, failure.safe_values, /*proven=*/false});
      } else {
        parts.push_back({i});
      }
    }
    return parts;
  }

  // If `failure` may be a lack of memory, runs `request` again in halves of its rows.
  FailureOr<Tensors> RunInHalves(const Job& job, const ValidInputs& request,
                                 const Failure& failure) {
    const int64_t rows = RowsOf(signature_, request);
    const bool out_of_memory = failure.kind == kOutOfMemory || failure.kind == kWorkerLost;
    if (!out_of_memory || !signature_.RowsDim() || rows < 2 || job.abandoned) return failure;
    Pieces halves;
    for (const auto& [first, count] : {std::pair(0L, rows / 2), {rows / 2, rows - rows / 2}}) {
      const ValidInputs half = SliceRows(signature_, request, first, count);
      FailureOr<std::vector<Tensors>> ran = Run(std::array{&half});
      ASSIGN_OR_FAIL(Tensors, outputs,
                     ran.ok() ? std::move(ran.value()[0]) : RunInHalves(job, half, ran.failure()));
      halves[first] = std::move(outputs);
    }
    return JoinRows(signature_, halves, request);
  }

  void RefuseOverflow(size_t position) {
    Result& result = outcome_.results[position];
    for (size_t i = 0; result.ok() && i < signature_.outputs.size(); ++i) {
      if (!signature_.outputs[i].finite || IsFinite((*result)[i])) continue;
      const std::string why = absl::StrCat(
          signature_.outputs.Label(i),
          " holds NaN or infinity, so the model's dtype may be too narrow for this input");
      context_.faults.OnFailure(why, "export the model in bfloat16 or float32",
                                pieces_[position].job()->request.trace);
      result = absl::InternalError(why);
    }
  }

  // Logs a piece that has failed alone, and gives the error for its caller.
  absl::Status Blame(size_t position, Failure failure) {
    const Piece& piece = pieces_[position];
    const bool untried = context_.stateful || piece.job()->abandoned;
    if (failure.kind == kCrashed || (failure.kind == kWorkerLost && !untried)) {
      outcome_.crashes.push_back({position, failure.safe_values, /*proven=*/true});
    } else if (failure.kind == kWorkerLost && piece.job()->abandoned) {
      return CallerHasLeft();
    }
    const std::string advice = SuggestRange(signature_, piece.inputs(), failure);
    if (failure.kind == kCrashed) {
      failure.message.insert(0, "the model failed: ");
    } else if (failure.kind == kWorkerLost && context_.stateful) {
      failure.message += ", and a model with state is never retried";
    } else if (failure.kind == kWorkerLost) {
      failure = {kOutOfMemory, "its process was killed twice, likely for lack of memory"};
    }
    context_.faults.OnFailure(failure.message, advice, piece.job()->request.trace);
    return failure.ToStatus();
  }

  Executor& executor_;
  const RunContext& context_;
  const Signature& signature_;
  const std::vector<Piece>& pieces_;
  const int64_t requests_;
  absl::FunctionRef<void()> on_retry_;
  BatchOutcome outcome_;
  FailureOr<> fatal_;  // Why nothing more can run.
  int runs_ = 0;
  bool exclusive_ = false;
};

}  // namespace

// This makes the only copy of the requests' bytes.
FailureOr<Outputs> GatherAndRun(Executor& executor, const Signature& signature, Requests requests) {
  const std::vector<int64_t> dims = RunDims(signature, requests);
  RETURN_IF_FAILED(CheckJaggedDims(signature, dims));
  const Layout layout = LayOut(signature, dims, requests[0]->tensors);
  ASSIGN_OR_FAIL(const auto, staging, executor.Reserve(Extent(layout)));
  for (const Placement& input : layout) {  // What lies between the inputs may be an earlier run's.
    std::ranges::fill(staging.subspan(input.offset + input.size, AlignUp(input.size) - input.size),
                      std::byte{0});
  }
  FailureOr<Outputs> outputs = executor.Run(Gather(signature, requests, layout, staging));
  if (outputs.ok()) CopyBorrowed(outputs.value());
  return outputs;
}

BatchOutcome RunBatch(Executor& executor, const RunContext& context, const Batch& batch,
                      absl::FunctionRef<void()> on_retry) {
  std::vector<RequestSpan*> spans;
  for (const Piece& piece : batch.pieces) {
    RequestSpan* span = piece.job()->request.trace.span;
    if (span != nullptr && std::ranges::count(spans, span) == 0) spans.push_back(span);
  }
  const absl::Time start = MonotonicNow();
  BatchOutcome outcome = BatchRetrier(executor, context, batch, on_retry).AnswerAll();
  const absl::Time end = MonotonicNow();
  for (const Piece& piece : batch.pieces) {
    if (ComputeClock* clock = piece.job()->request.trace.compute) clock->Add(start, end);
  }
  if (spans.empty()) return outcome;
  int64_t rows = 0;
  for (const Piece& piece : batch.pieces) rows += RowsOf(batch.signature(), piece.inputs());
  spans[0]->RecordBatch({start, end, batch.requests, rows, spans});
  return outcome;
}

}  // namespace aotiserve
