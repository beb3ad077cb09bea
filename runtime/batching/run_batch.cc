#include "runtime/batching/run_batch.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/batching/clue.h"
#include "runtime/batching/gather.h"

namespace aotiserve {
namespace {

// Each request's outputs.
using Scattered = absl::StatusOr<std::vector<std::vector<Tensor>>>;

RunReport Report(const Signature& signature, Requests requests, absl::Duration took) {
  RunReport report = {.requests = std::ssize(requests), .took = took};
  for (const ValidInputs* request : requests) {
    report.rows += RowsOf(*request);
    report.bytes += BytesOf(*request);
  }
  std::vector<int64_t> dims = RunDims(signature, requests);
  if (const std::optional<size_t> rows_dim = signature.RowsDim()) {
    report.filler_rows = std::exchange(dims[*rows_dim], report.rows) - report.rows;
  }
  report.padding_bytes = InputBytes(signature, dims) - report.bytes;
  return report;
}

bool EndedWorker(const absl::Status& failure) {
  return absl::IsAborted(failure) || absl::IsCancelled(failure);
}

// A batch's way from its first run to a result for each request.
class Trial {
 public:
  Trial(Executor& executor, const RunContext& context, const Batch& batch,
        absl::FunctionRef<void()> on_retry)
      : executor_(executor), context_(context), on_retry_(on_retry), results_(batch.pieces.size()) {
    for (const Piece& piece : batch.pieces) requests_.push_back(&piece.inputs());
  }

  BatchOutcome Finish() && {
    Group all(requests_.size());
    std::iota(all.begin(), all.end(), 0);
    Settle(all);
    executor_.SetSolitary(false);
    return {std::move(results_), took_, absl::IsInternal(fatal_)};
  }

 private:
  using Group = std::vector<size_t>;  // Positions in the batch.

  void Settle(const Group& group) {
    std::vector<const ValidInputs*> requests;
    requests.reserve(group.size());
    for (const size_t i : group) requests.push_back(requests_[i]);
    const bool was_solitary = solitary_;
    Scattered outputs = Run(requests);
    if (DeservesAnotherRun(group, outputs.status(), was_solitary)) outputs = Run(requests);

    if (outputs.ok()) {
      for (size_t i = 0; i < group.size(); ++i) results_[group[i]] = std::move((*outputs)[i]);
    } else if (!fatal_.ok()) {
      for (const size_t i : group) results_[i] = fatal_;
    } else if (group.size() == 1) {
      results_[group[0]] = Blame(*requests[0], Shrink(*requests[0], outputs.status()));
    } else {
      for (const Group& part : Divide(group, outputs.status())) Settle(part);
    }
  }

  Scattered Run(Requests requests) {
    RETURN_IF_ERROR(fatal_);
    const bool first = runs_++ == 0;
    if (!first) {
      RETURN_IF_ERROR(fatal_ = executor_.Revive());  // A restart is no part of a run's time.
      context_.faults.OnRetry();
      on_retry_();
    }
    const absl::Time start = MonotonicNow();
    const absl::StatusOr<Outputs> outputs = GatherAndRun(executor_, context_.signature, requests);
    const absl::Duration took = MonotonicNow() - start;
    context_.observer.OnRun(Report(context_.signature, requests, took));

    const absl::Status& status = outputs.status();
    if (EndedWorker(status) || absl::IsResourceExhausted(status)) {
      executor_.SetSolitary(solitary_ = true);
    }
    if (absl::IsInternal(status)) context_.faults.OnFailure(status, "the server must restart");
    if (absl::IsInternal(status) || absl::IsUnavailable(status)) fatal_ = status;
    RETURN_IF_ERROR(status);
    if (first) took_ = took;
    return Scatter(context_.signature, *outputs, requests);
  }

  // A death or a lack of memory may be the doing of another instance, or of something outside.
  bool DeservesAnotherRun(const Group& group, const absl::Status& failure,
                          bool was_solitary) const {
    if (context_.stateful) return false;
    const bool alone = group.size() == 1;
    if (absl::IsResourceExhausted(failure)) return alone && !was_solitary;
    return absl::IsCancelled(failure) &&
           (alone || (!was_solitary && Suspects(group, failure).empty()));
  }

  Group Suspects(Group group, const absl::Status& failure) const {
    const std::optional<Clue> clue = Clue::From(failure);
    std::erase_if(group, [&](size_t i) { return !clue || !clue->PointsTo(*requests_[i]); });
    return group;
  }

  // Suspects go last, so that the others wait for no second restart.
  std::vector<Group> Divide(Group group, const absl::Status& failure) const {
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
    for (const size_t i : alone) parts.push_back({i});
    return parts;
  }

  // Runs a request that ran out of memory again, in halves of its rows.
  Result Shrink(const ValidInputs& request, const absl::Status& failure) {
    const std::optional<size_t> rows_dim = context_.signature.RowsDim();
    const int64_t rows = RowsOf(request);
    const bool out_of_memory = absl::IsResourceExhausted(failure) || absl::IsCancelled(failure);
    if (!out_of_memory || !rows_dim || rows == 1) return failure;
    Pieces halves;
    for (const auto& [first, count] : {std::pair(0L, rows / 2), {rows / 2, rows - rows / 2}}) {
      const ValidInputs half = SliceRows(request, *rows_dim, first, count);
      const std::array only = {&half};
      Scattered outputs = Run(only);
      ASSIGN_OR_RETURN(halves[first], outputs.ok() ? Result(std::move(outputs->front()))
                                                   : Shrink(half, outputs.status()));
    }
    return JoinRows(halves, rows);
  }

  Result Blame(const ValidInputs& request, Result result) const {
    if (result.ok()) return result;
    absl::Status status = result.status();
    const std::optional<Clue> clue = Clue::From(status);
    if (absl::IsAborted(status)) {
      status = absl::InvalidArgumentError(absl::StrCat("the model failed: ", status.message()));
    } else if (absl::IsCancelled(status) && context_.stateful) {
      status = absl::UnavailableError(
          absl::StrCat(status.message(), ", and a model with state is never retried"));
    } else if (absl::IsCancelled(status)) {
      status =
          absl::ResourceExhaustedError("its process was killed twice, likely for lack of memory");
    }
    context_.faults.OnFailure(status, clue ? clue->SuggestRange(context_.signature, request) : "");
    return status;
  }

  Executor& executor_;
  const RunContext& context_;
  absl::FunctionRef<void()> on_retry_;
  std::vector<const ValidInputs*> requests_;
  std::vector<Result> results_;
  std::optional<absl::Duration> took_;
  absl::Status fatal_;  // Why nothing more can run.
  int runs_ = 0;
  bool solitary_ = false;
};

}  // namespace

BatchOutcome RunBatch(Executor& executor, const RunContext& context, const Batch& batch,
                      absl::FunctionRef<void()> on_retry) {
  return Trial(executor, context, batch, on_retry).Finish();
}

}  // namespace aotiserve
