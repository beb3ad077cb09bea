// A job is a request that the scheduler has taken on. It runs in one piece, or in several if it has
// more rows than a batch holds.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/batching/crash_screen.h"
#include "runtime/batching/gather.h"
#include "runtime/batching/request.h"

namespace aotiserve {

struct Job {
  Ticket ticket;
  Request request;
  const Signature& signature;  // The one that it runs by.
  int64_t rows;                // 1 if that has no rows.
  int64_t row_bytes = 0;       // Once padded to a size that can run.
  bool merges = false;         // It may share a batch.
  int64_t most_rows = 1;       // Of a batch that it is in.
  int64_t rows_taken = 0;      // By batches so far.
  int pieces_running = 0;
  bool started = false;
  absl::Time waits_since = request.arrival;  // Each piece sends it to the back of the queue.
  std::atomic<bool> abandoned = false;       // Its caller left while it ran. Any thread may look.

  // For a model that has crashed.
  std::optional<RequestTraits> traits;
  int suspicion = 0;         // How many of the CrashScreen's rules it matches.
  bool retry_alone = false;  // It was in a batch that crashed.

  // The scheduler's forecast.
  absl::Duration cost;           // Its share of an instance's time.
  absl::Duration piece_cost;     // The part of that which its next piece takes.
  int64_t efficient_rows = 1;    // The size of batch that its deadline leaves room for.
  bool runs_regardless = false;  // It arrived at an idle model, so no forecast refuses it.

  absl::Status status;  // The first failure.
  Pieces results;

  int64_t RowsLeft() const { return rows - rows_taken; }
  // When it must leave the queue.
  absl::Time Expiry() const {
    const Urgency& urgency = request.urgency;
    // A timeout limits the wait for the first batch alone.
    return started ? urgency.deadline
                   : std::min(urgency.deadline, request.arrival + urgency.timeout);
  }

  // Replies with the failure, or with the pieces' results joined. The request may borrow its bytes,
  // so no piece may still be running.
  void Complete() {
    if (!status.ok()) return std::move(request.done)(status);
    std::move(request.done)(results.size() == 1
                                ? std::move(results.begin()->second)
                                : JoinRows(signature, results, request.inputs).ToStatusOr());
  }
};

// Rows of a job, on their way through a batch.
class Piece {
 public:
  // Takes the job's next `rows`.
  Piece(std::shared_ptr<Job> job, int64_t rows)
      : job_(std::move(job)), first_row_(job_->rows_taken) {
    job_->rows_taken += rows;
    job_->started = true;
    ++job_->pieces_running;
    if (rows < job_->rows) {
      part_ = SliceRows(job_->signature, job_->request.inputs, first_row_, rows);
    }
  }

  const ValidInputs& inputs() const { return part_ ? *part_ : job_->request.inputs; }
  const std::shared_ptr<Job>& job() const { return job_; }
  bool IsWholeJob() const { return !part_; }
  // Gives the job its rows back. The piece must be the whole job.
  void Undo() {
    --job_->pieces_running;
    job_->rows_taken = 0;
  }
  void Finish(Result result) {
    --job_->pieces_running;
    job_->status.Update(result.status());
    if (result.ok()) job_->results[first_row_] = *std::move(result);
  }

 private:
  std::shared_ptr<Job> job_;
  int64_t first_row_;
  std::optional<ValidInputs> part_;
};

struct Batch {
  uint64_t id = 0;
  std::vector<Piece> pieces;
  bool kept_apart = false;  // The batch has room, but the other requests differ in shape.
  std::optional<absl::Duration> usual_time;  // If enough runs of its size have been measured.

  const Signature& signature() const { return pieces[0].job()->signature; }
};

// A piece that was running when its worker died.
struct Crash {
  size_t piece;
  Interval safe_values;  // As in the Failure.
  // It crashed alone, and its result says so. Otherwise it has no result, and must run again alone.
  bool proven;
};

struct BatchOutcome {
  std::vector<Result> results;         // One for each piece.
  std::optional<absl::Duration> took;  // Nothing if the run failed.
  std::vector<Crash> crashes;
  int64_t staged_bytes = 0;  // The inputs and outputs of its largest run.
  bool device_lost = false;  // The executor will never run again.
};

}  // namespace aotiserve
