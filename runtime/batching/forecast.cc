#include "runtime/batching/forecast.h"

#include <algorithm>

namespace aotiserve {
namespace {

constexpr double kSafetyMargin = 1.2;

}  // namespace

Forecast::Forecast(const Signature& signature)
    : rows_(signature.RowsDim() ? &signature.dims[signature.RowsDim().value()] : nullptr) {}

RunSize Forecast::Filled(RunSize size) const {
  return {rows_ != nullptr ? rows_->RoundUp(size.rows) : size.rows, size.row_bytes};
}

std::optional<absl::Duration> Forecast::UsualTime(RunSize size) const {
  return run_times_.IsMeasured(Filled(size)) ? std::optional(Guess(size)) : std::nullopt;
}

// Under load a request waits for the batch that runs, perhaps for another, and then for its own. So
// a batch should take a third of the deadline, unless a larger one is nearly free.
void Forecast::Estimate(Job& job) const {
  const int64_t least = std::min(job.rows, job.most_rows);
  const absl::Duration third = (job.request.urgency.deadline - job.request.arrival) / 3;
  int64_t rows = job.merges ? job.most_rows : least;
  if (third != absl::InfiniteDuration()) {
    const absl::Duration allowed = std::max(third, Guess({least, job.row_bytes}) * 1.5);
    while (rows > least && Guess({rows, job.row_bytes}) > allowed) {
      rows = std::max(least, rows * 2 / 3);
    }
  }
  const absl::Duration run = LeastTime({rows, job.row_bytes});
  job.efficient_rows = rows;
  job.piece_cost = run * std::min(job.rows_left, rows) / rows;
  job.cost = run * job.rows_left / rows;
}

bool Forecast::CanAdmit(const Job& job, const JobQueue& queue, absl::Duration busy, int instances,
                        absl::Time now) {
  if (job.runs_regardless || job.request.urgency.deadline == absl::InfiniteFuture()) return true;
  const absl::Duration ahead = (busy + queue.CostAhead(job)) / instances;
  // Each batch waits for its turn on the CPU. One long wait may be chance, so it takes two.
  const absl::Duration full_run = LeastTime({job.efficient_rows, job.row_bytes});
  const int64_t turns = 1 + (full_run > absl::ZeroDuration() ? ahead / full_run : 0);
  const absl::Duration turn_waits = std::min(turn_waits_.first, turn_waits_.second) * turns;
  const int64_t rows = std::min(job.efficient_rows, queue.rows() + job.rows);
  const absl::Duration own = std::max(LeastTime({rows, job.row_bytes}), job.cost / instances);
  if (now + (ahead + turn_waits + own) * kSafetyMargin <= job.request.urgency.deadline) return true;
  last_refusal_ = now;
  return false;
}

bool Forecast::CanStart(const Job& job, const JobQueue& queue, int instances,
                        absl::Time now) const {
  const absl::Time deadline = job.request.urgency.deadline;
  if (job.runs_regardless || deadline == absl::InfiniteFuture()) return true;
  const int64_t own = std::min(job.rows_left, job.most_rows);
  absl::Duration needed = std::max(LeastTime({own, job.row_bytes}), job.cost / instances);
  // While requests are turned away, a small batch to save this one would lose several others.
  const int64_t rows = job.merges ? std::min(job.efficient_rows, queue.rows()) : own;
  if (last_refusal_ >= job.request.arrival && rows > own) {
    needed = std::max(needed, LeastTime({rows, job.row_bytes}) * kSafetyMargin);
  }
  return now + needed <= deadline;
}

bool Forecast::MayGrow(RunSize size, RunSize grown, absl::Duration time_left) const {
  if (time_left == absl::InfiniteDuration()) return true;
  const absl::Duration run = Guess(grown);
  // The margin would be wasted on a row that costs nothing, such as one in place of filler.
  return run * (run <= Guess(size) ? 1 : kSafetyMargin) <= time_left;
}

// A delay spends a quarter of a request's time at most, less what the queue needs to run.
absl::Time Forecast::LatestStart(const JobQueue& queue, int instances) const {
  const Job* pressed = queue.FirstToExpire();
  if (pressed == nullptr) return absl::InfiniteFuture();
  const absl::Time arrival = pressed->request.arrival;
  const absl::Duration needed =
      queue.cost() / instances +
      Guess({std::min(queue.rows(), pressed->most_rows), pressed->row_bytes});
  return arrival + (pressed->Expiry() - arrival) / 4 - needed * kSafetyMargin;
}

}  // namespace aotiserve
