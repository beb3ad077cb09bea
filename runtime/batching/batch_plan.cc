#include "runtime/batching/batch_plan.h"

#include <algorithm>
#include <queue>

#include "runtime/batching/jagged.h"

namespace aotiserve {
namespace {

// These bound the time for which the scheduler's lock is held.
constexpr int kMostJobsSeen = 1024;
constexpr int kMostMisfits = 16;

// The tokens of one row at `dims`. An image that is padded on two axes has height times width.
int64_t TokensOf(const Signature& signature, std::span<const int64_t> dims) {
  int64_t tokens = 1;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (signature.dims[i].role == Dim::Role::kPadded) tokens *= signature.dims[i].RoundUp(dims[i]);
  }
  return tokens;
}

// Walks along a job's waiting ranges, away from the length of the batch's first rows.
struct Cursor {
  int64_t distance;
  int place;  // Of its job in the queue.
  Job* job;
  int64_t range;
  int step;

  bool operator>(const Cursor& other) const {
    return std::tie(distance, place) > std::tie(other.distance, other.place);
  }
};

class Planner {
 public:
  Planner(Job& first, const BatchLimits& limits, const Forecast& forecast, absl::Time now)
      : first_(first),
        signature_(first.signature),
        limits_(limits),
        forecast_(forecast),
        now_(now),
        length_dim_(signature_.LengthDim()),
        dims_(first.DimsOfRow(first.waiting[0])),
        first_tokens_(TokensOf(signature_, dims_)),
        most_rows_(limits.MostRows(signature_, dims_)),
        jagged_room_(signature_) {
    RowRange rows = first.waiting[0];
    rows.count = std::min(rows.count, most_rows_);
    if (signature_.RowsDim()) {
      rows.count = std::max(jagged_room_.Fit(first.request.inputs, rows.first, rows.count), 1L);
    }
    plan_.size = {0,
                  first.request.lengths.empty() ? first.row_bytes : InputBytes(signature_, dims_)};
    Take(first, rows, first_tokens_);
  }

  void FillFrom(const JobQueue& queue) {
    if (IsFull()) return;
    AddCursor(first_, /*place=*/0, /*range=*/1, +1);
    int seen = 0;
    queue.Find([&](Job& job) {
      if (&job != &first_ && job.merges) AddCursors(job, ++seen);
      // No later job can be nearer than these, and with one shape that is the usual case.
      return seen == kMostJobsSeen ||
             plan_.size.rows + rows_of_same_length_ >= most_rows_ + kMostMisfits;
    });
    for (int misfits = 0; !nearest_.empty() && !IsFull() && misfits < kMostMisfits;) {
      const Cursor cursor = nearest_.top();
      nearest_.pop();
      if (TryToTake(*cursor.job, cursor.job->waiting[cursor.range])) {
        AddCursor(*cursor.job, cursor.place, cursor.range + cursor.step, cursor.step);
      } else {
        ++misfits;
      }
    }
    plan_.kept_apart &= !IsFull();
  }

  BatchPlan plan() && { return std::move(plan_); }

 private:
  bool IsFull() const { return plan_.size.rows >= most_rows_; }

  // The dims of those rows, before any is rounded up. They last until the next call.
  std::span<const int64_t> DimsOf(const Job& job, const RowRange& range) {
    if (job.request.lengths.empty()) return job.request.inputs.dims;
    scratch_ = job.request.inputs.dims;
    scratch_[length_dim_.value()] = range.length;
    return scratch_;
  }

  void AddCursors(Job& job, int place) {
    const int64_t length = length_dim_ ? dims_[*length_dim_] : 0;
    const auto longer = std::ranges::lower_bound(job.waiting, length, {}, &RowRange::length);
    const int64_t range = longer - job.waiting.begin();
    AddCursor(job, place, range, +1);
    AddCursor(job, place, range - 1, -1);
  }

  void AddCursor(Job& job, int place, int64_t range, int step) {
    if (range < 0 || range >= std::ssize(job.waiting)) return;
    const std::span<const int64_t> dims = DimsOf(job, job.waiting[range]);
    for (size_t i = 0; i < dims.size(); ++i) {
      if (signature_.dims[i].role != Dim::Role::kExact || dims[i] == dims_[i]) continue;
      plan_.kept_apart = true;
      return;
    }
    const int64_t distance = std::abs(TokensOf(signature_, dims) - first_tokens_);
    if (distance == 0) rows_of_same_length_ += job.waiting[range].count;
    nearest_.push({distance, place, &job, range, step});
  }

  bool TryToTake(Job& job, RowRange rows) {
    const std::span<const int64_t> own = DimsOf(job, rows);
    grown_ = dims_;
    for (size_t i = 0; i < own.size(); ++i) {
      const Dim& dim = signature_.dims[i];
      if (dim.role == Dim::Role::kPadded) grown_[i] = std::max(grown_[i], dim.RoundUp(own[i]));
    }
    const bool is_longer = grown_ != dims_;
    const int64_t most_rows = is_longer ? limits_.MostRows(signature_, grown_) : most_rows_;
    // Only a request that runs in pieces anyway is cut to fit.
    if (job.rows > job.most_rows || !job.request.lengths.empty()) {
      rows.count = std::clamp(most_rows - plan_.size.rows, 1L, rows.count);
    }
    const RunSize size = {plan_.size.rows + rows.count,
                          is_longer ? InputBytes(signature_, grown_) : plan_.size.row_bytes};
    const int64_t row_tokens = TokensOf(signature_, own);
    const int64_t real = real_tokens_ + rows.count * row_tokens;
    const int64_t padding = size.rows * TokensOf(signature_, grown_) - real;
    if (size.rows > most_rows || padding > std::max(limits_.free_padding, real / 16) ||
        jagged_room_.Fit(job.request.inputs, rows.first, rows.count) < rows.count ||
        !forecast_.MayGrow(plan_.size, size,
                           std::min(deadline_, job.request.urgency.deadline) - now_) ||
        !job.ReserveRoom()) {
      return false;
    }
    dims_.swap(grown_);
    most_rows_ = most_rows;
    plan_.size.row_bytes = size.row_bytes;
    Take(job, rows, row_tokens);
    return true;
  }

  void Take(Job& job, RowRange rows, int64_t row_tokens) {
    plan_.parts.push_back({&job, rows});
    plan_.size.rows += rows.count;
    real_tokens_ += rows.count * row_tokens;
    deadline_ = std::min(deadline_, job.request.urgency.deadline);
    jagged_room_.Take(job.request.inputs, rows.first, rows.count);
  }

  Job& first_;
  const Signature& signature_;
  const BatchLimits& limits_;
  const Forecast& forecast_;
  const absl::Time now_;
  const std::optional<int> length_dim_;

  BatchPlan plan_;
  std::vector<int64_t> dims_;  // Of one row of the batch so far.
  const int64_t first_tokens_;
  int64_t most_rows_;
  int64_t real_tokens_ = 0;
  absl::Time deadline_ = absl::InfiniteFuture();
  JaggedRoom jagged_room_;

  std::priority_queue<Cursor, std::vector<Cursor>, std::greater<>> nearest_;
  int64_t rows_of_same_length_ = 0;
  std::vector<int64_t> scratch_;  // These two spare an allocation for each row.
  std::vector<int64_t> grown_;
};

}  // namespace

int64_t BatchLimits::MostRows(const Signature& signature, std::span<const int64_t> dims) const {
  return std::min(RowsWithin(max_batch_tokens, signature, dims), max_batch_size);
}

BatchPlan PlanBatch(Job& first, const JobQueue* others, const BatchLimits& limits,
                    const Forecast& forecast, absl::Time now) {
  Planner planner(first, limits, forecast, now);
  if (others != nullptr) planner.FillFrom(*others);
  return std::move(planner).plan();
}

}  // namespace aotiserve
