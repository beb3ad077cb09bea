// A request that the scheduler has taken on, and the pieces in which it runs.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/batching/gather.h"
#include "runtime/batching/request.h"

namespace aotiserve {

// Numbers a model's requests in their order of arrival.
using Ticket = uint64_t;

struct Job {
  Ticket ticket;
  Request request;
  int64_t rows;            // 1 where requests are not merged.
  int64_t row_bytes;       // Once padded to a size that can run.
  int64_t rows_taken = 0;  // By batches so far.
  int pieces_running = 0;

  // The scheduler's forecast.
  absl::Duration cost;           // Its share of an instance's time.
  int64_t efficient_rows = 1;    // The size of batch that its deadline leaves room for.
  bool runs_regardless = false;  // It found nothing else to do, so no forecast turns it away.

  absl::Status status;  // The first failure.
  Pieces results;

  int64_t RowsLeft() const { return rows - rows_taken; }
  // When it must leave the queue.
  absl::Time Expiry() const;

  // Replies with the failure, or with the pieces' results joined. The request may borrow its bytes,
  // so no piece may still be running.
  void Complete();
};

// Rows of a job, on their way through a batch.
class Piece {
 public:
  // Takes the job's next `rows`. Only a job that is merged along `rows_dim` can give fewer than
  // all.
  Piece(std::shared_ptr<Job> job, int64_t rows, std::optional<size_t> rows_dim);

  const ValidInputs& inputs() const { return part_ ? *part_ : job_->request.inputs; }
  const std::shared_ptr<Job>& job() const { return job_; }
  void Finish(Result result);

 private:
  std::shared_ptr<Job> job_;
  int64_t first_row_;
  std::optional<ValidInputs> part_;
};

struct Batch {
  uint64_t id = 0;
  std::vector<Piece> pieces;
  bool kept_apart = false;  // It has room, and requests of other shapes wait.
};

}  // namespace aotiserve
