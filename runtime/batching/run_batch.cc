#include "runtime/batching/run_batch.h"

#include "runtime/batching/gather.h"

namespace aotiserve {
namespace {

RunReport Report(const Signature& signature, Requests requests, absl::Duration took) {
  RunReport report = {.took = took};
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

// Appends a result for each request, and gives the time of the run if it needed no other.
std::optional<absl::Duration> Run(Executor& executor, const Signature& signature, Requests requests,
                                  BatchObserver& observer, std::vector<Result>& results) {
  const absl::Time start = MonotonicNow();
  const absl::StatusOr<Outputs> outputs = GatherAndRun(executor, signature, requests);
  const absl::Duration took = MonotonicNow() - start;
  observer.OnRun(Report(signature, requests, took));
  auto scattered = outputs.ok() ? Scatter(signature, *outputs, requests) : outputs.status();
  if (scattered.ok()) {
    std::ranges::move(*scattered, std::back_inserter(results));
    return took;
  }
  if (requests.size() == 1 || absl::IsInternal(scattered.status())) {
    results.insert(results.end(), requests.size(), scattered.status());
  } else {
    Run(executor, signature, requests.first(requests.size() / 2), observer, results);
    Run(executor, signature, requests.subspan(requests.size() / 2), observer, results);
  }
  return std::nullopt;
}

}  // namespace

BatchOutcome RunBatch(Executor& executor, const Signature& signature, const Batch& batch,
                      BatchObserver& observer) {
  std::vector<const ValidInputs*> requests;
  requests.reserve(batch.pieces.size());
  for (const Piece& piece : batch.pieces) requests.push_back(&piece.inputs());
  BatchOutcome outcome;
  outcome.took = Run(executor, signature, requests, observer, outcome.results);
  return outcome;
}

}  // namespace aotiserve
