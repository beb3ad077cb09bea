// A job is a request that the scheduler has taken on. Its rows run in one piece, or in several if
// they are more than a batch holds or differ in length.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "runtime/batching/crash_screen.h"
#include "runtime/batching/gather.h"
#include "runtime/batching/run_times.h"
#include "runtime/request/request.h"

namespace aotiserve {

// Rows that follow one another in a request, and are equally long.
struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
  int64_t length = 0;  // Only if the request has `lengths`.
};

struct Job {
  // `signature` is the one that it runs by.
  Job(Ticket ticket, Request request, const Signature& signature);

  // The dims of a run of one row of `range`.
  std::vector<int64_t> DimsOfRow(const RowRange& range) const;
  // When it must leave the queue.
  absl::Time Expiry() const;
  // False while the budget has no room for its outputs. Call it before the first rows are taken.
  bool ReserveRoom();
  // Replies with the failure, or with the pieces' results joined. The request may borrow its bytes,
  // so no piece may still be running.
  void Complete();

  const Ticket ticket;
  Request request;
  const Signature& signature;
  const int64_t rows;  // 1 if the signature has no rows.

  absl::InlinedVector<RowRange, 1> waiting;  // The rows that no batch has taken, shortest first.
  int64_t rows_left = rows;                  // In those.
  int64_t row_bytes = 0;                     // Of a row of the mean length, as it would run.
  int64_t most_rows = 1;                     // How many such rows a batch holds.
  bool merges = false;                       // It may share a batch.
  int pieces_running = 0;
  bool started = false;
  absl::Time waits_since = request.arrival;  // Each batch sends it to the back of the queue.
  std::atomic<bool> abandoned = false;       // Its caller left while it ran. Any thread may look.
  bool has_room = false;
  int64_t unused_room = 0;  // What ReserveRoom took, less the results so far.

  // For a model that has crashed.
  std::optional<RequestTraits> traits;
  bool suspect = false;   // It resembles a crash, so it runs alone.
  bool is_retry = false;  // It was in a batch that crashed.

  // From the Forecast.
  absl::Duration cost;           // Its share of an instance's time.
  absl::Duration piece_cost;     // The part of that which its next batch takes.
  int64_t efficient_rows = 1;    // The size of batch that its deadline leaves room for.
  bool runs_regardless = false;  // It arrived at an idle model, so no forecast refuses it.

  absl::Status status;  // The first failure.
  Pieces results;
};

// Rows of a job, on their way through a batch. The job must be in no queue while it changes.
class Piece {
 public:
  // Takes `rows`, which must be the start of one of the job's waiting ranges.
  Piece(std::shared_ptr<Job> job, RowRange rows);

  // The first call cuts them out of the request, so make it outside any lock.
  const ValidInputs& inputs() const;
  const std::shared_ptr<Job>& job() const { return job_; }
  // Gives the job its rows back.
  void Undo();
  void Finish(Result result);

 private:
  std::shared_ptr<Job> job_;
  RowRange rows_;
  mutable std::optional<ValidInputs> part_;
};

struct Batch {
  uint64_t id = 0;
  std::vector<Piece> pieces;
  bool kept_apart = false;  // The batch has room, but the other requests differ in shape.
  std::optional<absl::Duration> usual_time;  // If enough runs of its size have been measured.

  int64_t requests = 1;  // A request may have several of the pieces.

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
