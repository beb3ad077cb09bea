#include "runtime/batching/job.h"

#include <algorithm>

namespace aotiserve {

absl::Time Job::Expiry() const {
  const Urgency& urgency = request.urgency;
  // A timeout limits the wait for the first batch alone.
  return rows_taken > 0 ? urgency.deadline
                        : std::min(urgency.deadline, request.arrival + urgency.timeout);
}

void Job::Complete() {
  if (!status.ok()) return std::move(request.done)(status);
  std::move(request.done)(results.size() == 1 ? std::move(results.begin()->second)
                                              : JoinRows(results, rows));
}

Piece::Piece(std::shared_ptr<Job> job, int64_t rows, std::optional<size_t> rows_dim)
    : job_(std::move(job)), first_row_(job_->rows_taken) {
  job_->rows_taken += rows;
  ++job_->pieces_running;
  if (rows < job_->rows) part_ = SliceRows(job_->request.inputs, *rows_dim, first_row_, rows);
}

void Piece::Finish(Result result) {
  --job_->pieces_running;
  job_->status.Update(result.status());
  if (result.ok()) job_->results[first_row_] = *std::move(result);
}

}  // namespace aotiserve
