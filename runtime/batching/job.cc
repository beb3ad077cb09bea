#include "runtime/batching/job.h"

#include <algorithm>
#include <ranges>

namespace aotiserve {
namespace {

Result Join(const std::map<int64_t, std::vector<Tensor>>& pieces, int64_t rows) {
  std::vector<Tensor> joined;
  for (const Tensor& first : pieces.begin()->second) {
    const size_t output = joined.size();
    Shape shape = first.shape;
    int64_t next_row = 0;
    for (const auto& [row, piece] : pieces) {
      const Shape& own = piece[output].shape;
      if (own.empty() || row != next_row ||
          !std::ranges::equal(own | std::views::drop(1), shape | std::views::drop(1)))
        break;
      next_row += own[0];
    }
    if (next_row != rows) {
      return absl::OutOfRangeError(
          "its pieces gave results that cannot be joined; send fewer rows");
    }
    shape[0] = rows;
    joined.push_back(Tensor::Make(first.dtype, shape, [&](std::span<std::byte> to) {
      auto end = to.begin();
      for (const auto& [row, piece] : pieces) end = std::ranges::copy(piece[output].bytes, end).out;
    }));
  }
  return joined;
}

}  // namespace

absl::Time Job::Expiry() const {
  const Urgency& urgency = request.urgency;
  // A timeout limits the wait for the first batch alone.
  return rows_taken > 0 ? urgency.deadline
                        : std::min(urgency.deadline, request.arrival + urgency.timeout);
}

void Job::Complete() {
  if (!status.ok()) return std::move(request.done)(status);
  std::move(request.done)(results.size() == 1 ? std::move(results.begin()->second)
                                              : Join(results, rows));
}

Piece::Piece(std::shared_ptr<Job> job, int64_t rows, std::optional<size_t> rows_dim)
    : job_(std::move(job)), first_row_(job_->rows_taken) {
  job_->rows_taken += rows;
  ++job_->pieces_running;
  if (rows == job_->rows) return;
  part_ = job_->request.inputs;
  part_->dims[*rows_dim] = rows;
  for (Tensor& tensor : part_->tensors) tensor = tensor.Rows(first_row_, rows);
}

void Piece::Finish(Result result) {
  --job_->pieces_running;
  job_->status.Update(result.status());
  if (result.ok()) job_->results[first_row_] = *std::move(result);
}

}  // namespace aotiserve
