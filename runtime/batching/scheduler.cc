#include "runtime/batching/scheduler.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "runtime/batching/gather.h"

namespace aotiserve {
namespace {

constexpr double kSafetyMargin = 1.2;
// A caller's clock starts before ours, so its deadline reaches us as a cancellation a little early.
constexpr absl::Duration kClockSkew = absl::Milliseconds(10);
// How many requests that do not fit a batch may be passed over.
constexpr int kMostSkips = 16;

absl::Status StatusOf(Refusal why, const BatchLimits& limits) {
  switch (why) {
    case Refusal::kQueueFull:
      return absl::ResourceExhaustedError(absl::StrCat("the queue is full, at max_queue of ",
                                                       limits.max_queue, " requests; retry later"));
    case Refusal::kQueueBytes:
      return absl::ResourceExhaustedError(
          absl::StrCat("the queue has no room for it within max_queue_bytes of ",
                       limits.max_queue_bytes, "; retry later"));
    case Refusal::kTooLate:
      return absl::DeadlineExceededError("it cannot finish before its deadline, at this load");
    case Refusal::kExpired:
      return absl::DeadlineExceededError("its time ran out in the queue");
    case Refusal::kCancelled:
      return CallerHasLeft();
    default:  // kDown. The other reasons are the API's.
      return absl::UnavailableError("the model cannot run; see the server's log");
  }
}

RunSize SizeOf(const Signature& signature, const ValidInputs& request) {
  std::vector<int64_t> dims = RunDims(signature, std::array{&request});
  const int64_t rows = signature.RowsDim() ? RowsOf(signature, request) : 1;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (signature.dims[i].role == Dim::Role::kRows) dims[i] = 1;
    if (signature.dims[i].role == Dim::Role::kJagged) dims[i] /= rows;
  }
  return {rows, InputBytes(signature, dims)};
}

int64_t MostRows(const Signature& signature, const ValidInputs& request,
                 const BatchLimits& limits) {
  return std::min(RowsWithin(limits.max_batch_tokens, signature, request.dims),
                  limits.max_batch_size);
}

const RequestTraits& TraitsOf(Job& job) {
  if (!job.traits) job.traits = RequestTraits::Of(job.request);
  return *job.traits;
}

}  // namespace

Scheduler::Scheduler(const Signature& signature, BatchLimits limits, int instances,
                     ModelMetrics& metrics)
    : signature_(signature),
      limits_(limits),
      jagged_room_(signature),
      merges_(signature.Merges()),
      instances_(instances),
      metrics_(metrics) {}

Ticket Scheduler::Submit(Request request, absl::Time now, const Signature* own) {
  Expire(now);
  const Signature& signature = own != nullptr ? *own : signature_;
  const RunSize size = SizeOf(signature, request.inputs);
  const Ticket ticket = next_ticket_++;
  auto job = std::make_shared<Job>(ticket, std::move(request), signature, size.rows, size.row_bytes,
                                   merges_ && own == nullptr);
  job->most_rows = MostRows(signature, job->request.inputs, limits_);
  ++in_flight_;
  Forecast(*job);

  // An idle instance takes anything, so that one slow run cannot lock a model out.
  job->runs_regardless = std::ssize(running_) < instances_ && queue_.empty();
  const absl::Time deadline = job->request.urgency.deadline;
  if (suspects_.empty()) screen_.Forget(now);
  JobQueue& queue = Screen(*job);
  const bool late = instances_ > 0 && !job->runs_regardless && deadline != absl::InfiniteFuture() &&
                    now + TimeToServe(*job, now) * kSafetyMargin > deadline;
  if (instances_ == 0) {
    Refuse(job, Refusal::kDown);
  } else if (deadline <= now) {
    Refuse(job, Refusal::kExpired);
  } else if (const std::optional<Refusal> full = MakeRoom(queue, *job, /*evict=*/!late)) {
    Refuse(job, *full);
  } else if (late) {
    last_overload_ = now;
    Refuse(job, Refusal::kTooLate);
  } else {
    Enqueue(std::move(job));
  }
  return ticket;
}

void Scheduler::Cancel(Ticket ticket, absl::Time now) {
  for (const auto& [id, batch] : running_) {
    for (Job* job : batch.jobs) {
      if (job->ticket == ticket) job->abandoned = true;
    }
  }
  const std::shared_ptr<Job> job = Dequeue(ticket);
  if (job == nullptr) return;
  const bool expired = now + kClockSkew >= job->request.urgency.deadline;
  Refuse(job, expired ? Refusal::kExpired : Refusal::kCancelled);
}

absl::Time Scheduler::NextExpiry() const {
  return std::min(queue_.FirstExpiry(), suspects_.FirstExpiry());
}

void Scheduler::Expire(absl::Time now) {
  for (JobQueue* queue : {&queue_, &suspects_}) {
    while (queue->FirstExpiry() <= now) {
      Refuse(queue->Remove(queue->FirstToExpire().ticket), Refusal::kExpired);
    }
  }
}

std::variant<Batch, absl::Time> Scheduler::Next(absl::Time now) {
  Expire(now);
  if (std::exchange(rules_changed_, false)) ScreenAgain();
  const absl::Time release = ReleaseTime(now);
  absl::Time hold_until = absl::InfiniteFuture();
  while (!queue_.empty()) {
    hold_until = HoldUntil();
    const Job* first = now >= hold_until ? &queue_.MostUrgent() : FindFullBatch();
    if (first == nullptr) break;
    if (release <= now && suspects_.MostUrgent().waits_since < first->waits_since) break;
    if (!IsTooLate(*first, now)) return Form(*first, now);
    Refuse(queue_.Remove(first->ticket), Refusal::kTooLate);
    hold_until = absl::InfiniteFuture();
  }
  if (release <= now) return Form(suspects_.MostUrgent(), now);
  return std::min(hold_until, release);
}

void Scheduler::Finish(Batch batch, BatchOutcome outcome) {
  const Running running = std::move(running_.extract(batch.id).mapped());
  if (outcome.took) run_times_.Record(running.size, *outcome.took);
  rules_changed_ |= !outcome.crashes.empty();
  for (size_t i = 0; i < batch.pieces.size(); ++i) {
    const std::shared_ptr<Job>& job = batch.pieces[i].job();
    const auto crash = std::ranges::find(outcome.crashes, i, &Crash::piece);
    if (crash != outcome.crashes.end() && !crash->proven) {
      screen_.LearnBound(TraitsOf(*job), crash->safe_values, running.start);
      batch.pieces[i].Undo();
      RetryAlone(job);
      continue;
    }
    if (crash != outcome.crashes.end()) {
      screen_.LearnCulprit(TraitsOf(*job), crash->safe_values, running.start);
    }
    batch.pieces[i].Finish(std::move(outcome.results[i]));
    if (!job->status.ok()) Dequeue(job->ticket);  // It fails whole, so the rest need not run.
    if (FinishIfOver(job) && job->status.ok() && job->suspicion > 0) {
      rules_changed_ |= screen_.Acquit(TraitsOf(*job));
    }
  }
}

void Scheduler::SetInstances(int count) {
  instances_ = count;
  for (JobQueue* queue : {&queue_, &suspects_}) {
    while (count == 0 && !queue->empty()) {
      Refuse(queue->Remove(queue->Oldest().ticket), Refusal::kDown);
    }
  }
}

absl::Time Scheduler::BusySince() const {
  absl::Time oldest = absl::InfiniteFuture();
  for (const auto& [id, batch] : running_) oldest = std::min(oldest, batch.start);
  return oldest;
}

QueueState Scheduler::queue_state() const {
  return {queue_.size() + suspects_.size(), queue_.bytes() + suspects_.bytes(), in_flight_,
          std::ssize(running_), suspects_.size()};
}

JobQueue& Scheduler::Screen(Job& job) {
  job.suspicion = screen_.HasRules() ? screen_.Suspicion(TraitsOf(job)) : 0;
  return job.suspicion > 0 ? suspects_ : queue_;
}

void Scheduler::ScreenAgain() {
  std::vector<Ticket> tickets = queue_.Tickets();
  std::ranges::copy(suspects_.Tickets(), std::back_inserter(tickets));
  for (const Ticket ticket : tickets) {
    const std::shared_ptr<Job> job = Dequeue(ticket);
    Screen(*job);
    Enqueue(job);
  }
}

void Scheduler::RetryAlone(const std::shared_ptr<Job>& job) {
  job->retry_alone = true;
  if (job->abandoned) return Refuse(job, Refusal::kCancelled);
  job->merges = false;
  Forecast(*job);
  Enqueue(job);
}

void Scheduler::Enqueue(std::shared_ptr<Job> job) {
  if (job->suspicion > 0) return suspects_.Push(std::move(job));
  if (limits_.max_delay > absl::ZeroDuration()) arrivals_.push_back(job->ticket);
  if (std::ssize(arrivals_) > limits_.max_queue) arrivals_.pop_front();
  queue_.Push(std::move(job));
}

std::shared_ptr<Job> Scheduler::Dequeue(Ticket ticket) {
  std::shared_ptr<Job> job = queue_.Remove(ticket);
  return job != nullptr ? job : suspects_.Remove(ticket);
}

std::optional<Refusal> Scheduler::MakeRoom(JobQueue& queue, const Job& job, bool evict) {
  const int64_t bytes = BytesOf(job.request.inputs);
  for (;;) {
    const bool too_many = queue.size() >= limits_.max_queue;
    if (!too_many && bytes <= limits_.max_queue_bytes - queue.bytes()) return std::nullopt;
    const Refusal why = too_many ? Refusal::kQueueFull : Refusal::kQueueBytes;
    if (!evict) return why;
    const Job* excess = too_many
                            ? queue.FindExcess(&JobQueue::Share::jobs, job.request.caller, 1)
                            : queue.FindExcess(&JobQueue::Share::bytes, job.request.caller, bytes);
    if (excess == nullptr) return why;
    Refuse(queue.Remove(excess->ticket), why);
  }
}

absl::Time Scheduler::ReleaseTime(absl::Time now) {
  if (!queue_.empty()) wanted_at_ = now;
  if (suspects_.empty()) return absl::InfiniteFuture();
  if (draining_) return absl::InfinitePast();
  return screen_.ReleaseTime(*suspects_.MostUrgent().traits, wanted_at_);
}

RunSize Scheduler::Filled(int64_t rows, int64_t row_bytes) const {
  const std::optional<size_t> rows_dim = signature_.RowsDim();
  return {rows_dim ? signature_.dims[*rows_dim].RoundUp(rows) : rows, row_bytes};
}

absl::Duration Scheduler::Predict(int64_t rows, int64_t row_bytes) const {
  return run_times_.Predict(Filled(rows, row_bytes));
}

// Under load a request waits for the batch that runs, perhaps for another, and then for its own. So
// a batch should take a third of the deadline, unless a larger one is nearly free.
void Scheduler::Forecast(Job& job) const {
  const int64_t least = std::min(job.rows, job.most_rows);
  const absl::Duration third = (job.request.urgency.deadline - job.request.arrival) / 3;
  int64_t rows = job.merges ? job.most_rows : least;
  absl::Duration run = Predict(rows, job.row_bytes);
  if (run > third) {
    const absl::Duration allowed = std::max(third, Predict(least, job.row_bytes) * 1.5);
    while (rows > least && run > allowed) {
      rows = std::max(least, rows * 2 / 3);
      run = Predict(rows, job.row_bytes);
    }
  }
  job.efficient_rows = rows;
  job.piece_cost = run * std::min(job.RowsLeft(), rows) / rows;
  // The error of a guess would be multiplied by the number of pieces.
  const bool adds_up = job.RowsLeft() > rows && run_times_.IsMeasured(Filled(rows, job.row_bytes));
  job.cost = adds_up ? run * job.RowsLeft() / rows : job.piece_cost;
}

absl::Duration Scheduler::TimeToServe(const Job& job, absl::Time now) const {
  const int64_t pieces = (job.rows - 1) / job.most_rows + 1;
  absl::Duration ahead = queue_.Cost(pieces, job.request.urgency.Level());
  for (const auto& [id, batch] : running_) {
    ahead += std::max(batch.predicted_end - now, absl::ZeroDuration());
  }
  const int64_t rows = std::min(job.efficient_rows, queue_.rows() + job.rows);
  ahead /= instances_;
  // Each batch waits for its turn. One long wait may be chance, so it takes two.
  const absl::Duration full_run = Predict(job.efficient_rows, job.row_bytes);
  const int64_t turns = 1 + (full_run > absl::ZeroDuration() ? ahead / full_run : 0);
  return ahead + std::min(turn_waits_.first, turn_waits_.second) * turns +
         std::max(Predict(rows, job.row_bytes), job.cost / instances_);
}

bool Scheduler::IsTooLate(const Job& job, absl::Time now) const {
  const absl::Time deadline = job.request.urgency.deadline;
  if (job.runs_regardless || deadline == absl::InfiniteFuture()) return false;
  const int64_t own = std::min(job.RowsLeft(), job.most_rows);
  absl::Duration needed = std::max(Predict(own, job.row_bytes), job.cost / instances_);
  // While requests are turned away, a small batch to save this one would lose several others.
  if (last_overload_ >= job.request.arrival) {
    const int64_t rows =
        std::min(job.efficient_rows, queue_.RowsNear(job.ticket, job.efficient_rows));
    if (rows > own) needed = std::max(needed, Predict(rows, job.row_bytes) * kSafetyMargin);
  }
  return now + needed > deadline;
}

absl::Time Scheduler::HoldUntil() const {
  const bool can_grow =
      merges_ && limits_.max_batch_size > 1 && !draining_ && queue_.size() < limits_.max_queue;
  if (!can_grow || limits_.max_delay == absl::ZeroDuration()) return absl::InfinitePast();
  // A delay spends a quarter of a request's time at most, less what the queue needs to run.
  const Job& pressed = queue_.FirstToExpire();
  const absl::Time patience =
      pressed.request.arrival + (pressed.Expiry() - pressed.request.arrival) / 4;
  const absl::Duration needed =
      queue_.Cost() / instances_ +
      Predict(std::min(queue_.rows(), limits_.max_batch_size), pressed.row_bytes);
  return std::min(queue_.Oldest().request.arrival + limits_.max_delay,
                  patience - needed * kSafetyMargin);
}

const Job* Scheduler::FindFullBatch() {
  for (; !arrivals_.empty(); arrivals_.pop_front()) {
    if (queue_.RowsNear(arrivals_.front(), limits_.max_batch_size) >= limits_.max_batch_size) {
      return &queue_.MostUrgentLike(arrivals_.front());
    }
  }
  return nullptr;
}

Batch Scheduler::Form(const Job& first, absl::Time now) {
  int64_t most = first.most_rows;
  RunSize size = {std::min(first.RowsLeft(), most), first.row_bytes};
  JaggedRoom room = jagged_room_;
  if (first.signature.RowsDim()) {
    size.rows = std::max<int64_t>(room.Fit(first.request.inputs, first.rows_taken, size.rows), 1);
    room.Take(first.request.inputs, first.rows_taken, size.rows);
  }
  absl::Time deadline = first.request.urgency.deadline;
  std::vector<std::pair<Ticket, int64_t>> members = {{first.ticket, size.rows}};
  int skips = 0;
  const auto consider = [&](const Job& job) {
    // Only a request that has to be split anyway is cut to fit.
    const int64_t most_with_it = std::min(most, job.most_rows);
    const int64_t rows = job.rows > job.most_rows
                             ? std::clamp<int64_t>(most_with_it - size.rows, 1, job.RowsLeft())
                             : job.RowsLeft();
    const RunSize grown = {size.rows + rows, std::max(size.row_bytes, job.row_bytes)};
    const absl::Time tightest = std::min(deadline, job.request.urgency.deadline);
    const auto in_time = [&] {
      const absl::Duration run = Predict(grown.rows, grown.row_bytes);
      // The margin would be wasted on a row that costs nothing, such as one in place of filler.
      const bool free = run <= Predict(size.rows, size.row_bytes);
      return now + run * (free ? 1 : kSafetyMargin) <= tightest;
    };
    if (grown.rows > most_with_it || room.Fit(job.request.inputs, job.rows_taken, rows) < rows ||
        (tightest != absl::InfiniteFuture() && !in_time())) {
      return ++skips < kMostSkips;
    }
    members.emplace_back(job.ticket, rows);
    room.Take(job.request.inputs, job.rows_taken, rows);
    size = grown;
    most = most_with_it;
    deadline = tightest;
    return size.rows < most;
  };
  const bool merges = merges_ && first.merges && first.suspicion == 0;
  if (merges && size.rows < most) queue_.VisitNear(first.ticket, consider);

  Batch batch = {.id = next_batch_++,
                 .kept_apart = merges && size.rows < most && queue_.HasSeveralShapes()};
  size = Filled(size.rows, size.row_bytes);
  const absl::Duration predicted = run_times_.Predict(size);
  if (run_times_.IsMeasured(size)) batch.usual_time = predicted;
  Running& running = running_[batch.id] = {size, now, now + predicted};
  running.jobs.reserve(members.size());
  for (const auto& [ticket, rows] : members) {
    const std::shared_ptr<Job> job = Dequeue(ticket);
    if (!job->started) metrics_.OnDequeued(now - job->request.arrival);
    batch.pieces.emplace_back(job, rows);
    running.jobs.push_back(job.get());
    if (job->RowsLeft() == 0) continue;
    job->waits_since = now;
    Forecast(*job);
    Enqueue(job);
  }
  return batch;
}

void Scheduler::Refuse(const std::shared_ptr<Job>& job, Refusal why) {
  metrics_.OnRefusal(why);
  if (job->retry_alone) {
    screen_.LearnUncleared(TraitsOf(*job));
    rules_changed_ = true;
  }
  job->status = StatusOf(why, limits_);
  FinishIfOver(job);
}

bool Scheduler::FinishIfOver(const std::shared_ptr<Job>& job) {
  if (job->pieces_running > 0 || (job->status.ok() && job->RowsLeft() > 0)) return false;
  --in_flight_;
  finished_.push_back(job);
  return true;
}

}  // namespace aotiserve
