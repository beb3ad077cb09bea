#include "runtime/batching/job.h"

#include <algorithm>

namespace aotiserve {
namespace {

// The charge for every request covers results of this size, so they take no lock of the budget.
constexpr int64_t kSmallResult = Budget::kOverhead / 2;

// An order in which no two ranges of a job are equal.
std::pair<int64_t, int64_t> RankOf(const RowRange& range) { return {range.length, range.first}; }

}  // namespace

Job::Job(Ticket its_ticket, Request its_request, const Signature& its_signature)
    : ticket(its_ticket),
      request(std::move(its_request)),
      signature(its_signature),
      rows(signature.RowsDim() ? RowsOf(signature, request.inputs) : 1) {
  if (request.lengths.empty()) waiting.push_back({.count = rows});
  for (int64_t row = 0; const int64_t length : request.lengths) {
    if (waiting.empty() || waiting.back().length != length) waiting.push_back({row, 0, length});
    ++waiting.back().count;
    ++row;
  }
  std::ranges::sort(waiting, {}, RankOf);
}

std::vector<int64_t> Job::DimsOfRow(const RowRange& range) const {
  std::vector<int64_t> dims = request.inputs.dims;
  if (!request.lengths.empty()) dims[signature.LengthDim().value()] = range.length;
  for (size_t i = 0; i < dims.size(); ++i) {
    const Dim& dim = signature.dims[i];
    if (dim.role == Dim::Role::kRows) dims[i] = 1;
    if (dim.role == Dim::Role::kJagged) dims[i] /= rows;
    if (dim.role == Dim::Role::kPadded) dims[i] = dim.RoundUp(dims[i]);
  }
  return dims;
}

absl::Time Job::Expiry() const {
  const Urgency& urgency = request.urgency;
  // A timeout limits the wait for the first batch alone.
  return started ? urgency.deadline : std::min(urgency.deadline, request.arrival + urgency.timeout);
}

bool Job::ReserveRoom() {
  if (has_room || request.results == nullptr) return true;
  const auto bytes = static_cast<int64_t>(OutputBytes(signature, request.inputs.dims));
  const bool is_small = bytes <= kSmallResult && signature.KnowsOutputSizes();
  has_room = is_small || request.results->Reserve(bytes);
  unused_room = is_small ? kSmallResult : bytes;
  return has_room;
}

void Job::Complete() {
  if (!status.ok()) return std::move(request.done)(status);
  const bool is_whole = results.size() == 1 && request.lengths.empty();
  Result result = is_whole ? std::move(results.begin()->second)
                           : JoinRows(signature, results, request.inputs).ToStatusOr();
  results.clear();
  std::move(request.done)(std::move(result));
}

Piece::Piece(std::shared_ptr<Job> job, RowRange rows) : job_(std::move(job)), rows_(rows) {
  const auto range = std::ranges::lower_bound(job_->waiting, RankOf(rows), {}, RankOf);
  range->first += rows.count;
  range->count -= rows.count;
  if (range->count == 0) job_->waiting.erase(range);
  job_->rows_left -= rows.count;
  job_->started = true;
  ++job_->pieces_running;
}

const ValidInputs& Piece::inputs() const {
  const Request& request = job_->request;
  if (rows_.count == job_->rows && request.lengths.empty()) return request.inputs;
  if (!part_) {
    part_ = SliceRows(job_->signature, request.inputs, rows_.first, rows_.count);
    if (!request.lengths.empty()) CutToLength(job_->signature, rows_.length, *part_);
  }
  return *part_;
}

void Piece::Undo() {
  --job_->pieces_running;
  job_->rows_left += rows_.count;
  job_->waiting.insert(std::ranges::lower_bound(job_->waiting, RankOf(rows_), {}, RankOf), rows_);
}

void Piece::Finish(Result result) {
  Job& job = *job_;
  --job.pieces_running;
  job.status.Update(result.status());
  if (!result.ok()) return;
  // Where only the run could tell the size, the next batch must already see it in the budget.
  job.unused_room -= BytesOf(*result);
  if (job.unused_room < 0 && job.request.results != nullptr) {
    job.request.results->Add(-std::exchange(job.unused_room, 0));
  }
  job.results[rows_.first] = *std::move(result);
}

}  // namespace aotiserve
