#include "runtime/batching/scheduler.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

// A caller's clock starts before ours, so its deadline reaches us as a cancellation a little early.
constexpr absl::Duration kClockSkew = absl::Milliseconds(10);
// How soon to look again if no waiting job has room for its results.
constexpr absl::Duration kWaitForRoom = absl::Milliseconds(5);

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

// Rows of different lengths are forecast as if all had the mean length.
void SizeRows(Job& job, const BatchLimits& limits) {
  const std::vector<int64_t>& lengths = job.request.lengths;
  const int64_t mean = std::reduce(lengths.begin(), lengths.end()) / job.rows;
  const std::vector<int64_t> dims = job.DimsOfRow({.length = mean});
  job.most_rows = limits.MostRows(job.signature, dims);
  // Only a model without rows takes text, whose size its shape does not tell.
  job.row_bytes = std::max(job.signature.RowsDim() ? InputBytes(job.signature, dims)
                                                   : BytesOf(job.request.inputs.tensors),
                           1L);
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
      merges_(signature.Merges()),
      instances_(instances),
      metrics_(metrics),
      forecast_(signature) {}

Ticket Scheduler::Submit(Request request, absl::Time now, const Signature* own) {
  Expire(now);
  const Ticket ticket = next_ticket_++;
  auto job = std::make_shared<Job>(ticket, std::move(request), own != nullptr ? *own : signature_);
  job->merges = merges_ && own == nullptr;
  SizeRows(*job, limits_);
  forecast_.Estimate(*job);
  ++in_flight_;

  // An idle instance takes anything, so that one slow run cannot lock a model out.
  job->runs_regardless = std::ssize(running_) < instances_ && queue_.empty();
  if (paused_.empty()) screen_.Expire(now);
  JobQueue& queue = Screen(*job);
  if (instances_ == 0 || job->request.urgency.deadline <= now) {
    Refuse(job, instances_ == 0 ? Refusal::kDown : Refusal::kExpired);
    return ticket;
  }
  const bool in_time = forecast_.CanAdmit(*job, queue_, BusyFor(now), instances_, now);
  if (const std::optional<Refusal> full = MakeRoom(queue, *job, /*evict=*/in_time)) {
    Refuse(job, *full);
  } else if (!in_time) {
    Refuse(job, Refusal::kTooLate);
  } else {
    queue.Push(std::move(job));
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
  absl::Time next = absl::InfiniteFuture();
  for (const JobQueue* queue : {&queue_, &paused_}) {
    if (const Job* job = queue->FirstToExpire()) next = std::min(next, job->Expiry());
  }
  return next;
}

void Scheduler::Expire(absl::Time now) {
  for (JobQueue* queue : {&queue_, &paused_}) {
    while (queue->FirstToExpire() != nullptr && queue->FirstToExpire()->Expiry() <= now) {
      Refuse(queue->Remove(queue->FirstToExpire()->ticket), Refusal::kExpired);
    }
  }
}

std::variant<Batch, absl::Time> Scheduler::Next(absl::Time now) {
  Expire(now);
  if (std::exchange(screen_has_changed_, false)) {
    std::vector<Ticket> tickets = queue_.Tickets();
    std::ranges::copy(paused_.Tickets(), std::back_inserter(tickets));
    for (const Ticket ticket : tickets) Enqueue(Dequeue(ticket));
  }
  if (!queue_.empty()) wanted_at_ = now;
  const absl::Time release = paused_.empty() ? absl::InfiniteFuture()
                             : draining_     ? now
                                             : screen_.ReleaseTime(wanted_at_);
  const auto has_room = [](Job& job) { return job.ReserveRoom(); };
  for (;;) {
    const absl::Time hold_until = queue_.empty() ? absl::InfiniteFuture() : HoldUntil();
    Job* first = now >= hold_until ? queue_.Find(has_room) : nullptr;
    if (release <= now && (first == nullptr || paused_.Oldest().ticket < first->ticket)) {
      if (Job* suspect = paused_.Find(has_room)) return Start(*suspect, paused_, now);
    }
    if (first == nullptr) {
      // What was due already has found no room.
      const auto next_try = [&](absl::Time due) { return due > now ? due : now + kWaitForRoom; };
      return std::min(next_try(hold_until), next_try(release));
    }
    if (forecast_.CanStart(*first, queue_, instances_, now)) return Start(*first, queue_, now);
    Refuse(queue_.Remove(first->ticket), Refusal::kTooLate);
  }
}

// A delay ends once there are rows for a full batch, even if their shapes will keep them apart.
absl::Time Scheduler::HoldUntil() const {
  const Job& oldest = queue_.Oldest();
  const bool can_grow = merges_ && !draining_ && queue_.all_merge() &&
                        queue_.size() < limits_.max_queue && queue_.rows() < oldest.most_rows;
  if (!can_grow || limits_.max_delay == absl::ZeroDuration()) return absl::InfinitePast();
  return std::min(oldest.request.arrival + limits_.max_delay,
                  forecast_.LatestStart(queue_, instances_));
}

Batch Scheduler::Start(Job& first, JobQueue& queue, absl::Time now) {
  const bool merges = merges_ && first.merges && !first.suspect;
  const BatchPlan plan = PlanBatch(first, merges ? &queue : nullptr, limits_, forecast_, now);
  Batch batch = {next_batch_++, {}, plan.kept_apart, forecast_.UsualTime(plan.size)};
  Running& running = running_[batch.id] = {plan.size, now, now + forecast_.LeastTime(plan.size)};
  batch.pieces.reserve(plan.parts.size());

  for (bool leads = true; const auto& [job, rows] : plan.parts) {
    queue.RecordWork(*job, rows.count * plan.size.row_bytes, std::exchange(leads, false));
  }
  // A job may have several parts here, and goes back into the queue only after the last.
  absl::flat_hash_map<const Job*, std::shared_ptr<Job>> taken(plan.parts.size());
  for (const auto& [job, rows] : plan.parts) {
    std::shared_ptr<Job>& owner = taken[job];
    if (owner == nullptr) {
      owner = queue.Remove(job->ticket);
      running.jobs.push_back(job);
    }
    if (!job->started) metrics_.OnDequeued(now - job->request.arrival);
    batch.pieces.emplace_back(owner, rows);
  }
  batch.requests = std::ssize(running.jobs);
  for (Job* job : running.jobs) {
    if (job->rows_left == 0) continue;
    job->waits_since = now;
    forecast_.Estimate(*job);
    queue.Push(taken[job]);
  }
  return batch;
}

void Scheduler::Finish(Batch batch, BatchOutcome outcome) {
  const Running running = std::move(running_.extract(batch.id).mapped());
  if (outcome.took) forecast_.OnRun(running.size, *outcome.took);
  for (size_t i = 0; i < batch.pieces.size(); ++i) {
    const std::shared_ptr<Job>& job = batch.pieces[i].job();
    const auto crash = std::ranges::find(outcome.crashes, i, &Crash::piece);
    if (crash != outcome.crashes.end()) {
      screen_.RecordCrash(TraitsOf(*job), crash->safe_values, crash->proven, running.start);
      screen_has_changed_ = true;
      if (!crash->proven) {
        RetryAlone(batch.pieces[i]);
        continue;
      }
    }
    batch.pieces[i].Finish(std::move(outcome.results[i]));
    if (!job->status.ok()) Dequeue(job->ticket);  // It fails whole, so the rest need not run.
    FinishIfOver(job);
  }
}

void Scheduler::RetryAlone(Piece& piece) {
  const std::shared_ptr<Job>& job = piece.job();
  Dequeue(job->ticket);
  piece.Undo();
  if (!job->status.ok()) return FinishIfOver(job);
  if (job->abandoned) return Refuse(job, Refusal::kCancelled);
  job->is_retry = true;
  job->merges = false;
  forecast_.Estimate(*job);
  Enqueue(job);
}

void Scheduler::SetInstances(int count) {
  instances_ = count;
  for (JobQueue* queue : {&queue_, &paused_}) {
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

absl::Duration Scheduler::BusyFor(absl::Time now) const {
  absl::Duration busy;
  for (const auto& [id, batch] : running_) busy += std::max(batch.expected_end, now) - now;
  return busy;
}

QueueState Scheduler::queue_state() const {
  return {queue_.size() + paused_.size(), queue_.bytes() + paused_.bytes(), in_flight_,
          std::ssize(running_), paused_.size()};
}

JobQueue& Scheduler::Screen(Job& job) {
  using enum CrashScreen::Verdict;
  const CrashScreen::Verdict verdict = screen_.empty() ? kClear : screen_.Screen(TraitsOf(job));
  job.suspect = verdict != kClear;
  return verdict == kWaits ? paused_ : queue_;
}

void Scheduler::Enqueue(std::shared_ptr<Job> job) {
  JobQueue& queue = Screen(*job);
  queue.Push(std::move(job));
}

std::shared_ptr<Job> Scheduler::Dequeue(Ticket ticket) {
  std::shared_ptr<Job> job = queue_.Remove(ticket);
  return job != nullptr ? job : paused_.Remove(ticket);
}

std::optional<Refusal> Scheduler::MakeRoom(JobQueue& queue, const Job& job, bool evict) {
  const int64_t bytes = BytesOf(job.request.inputs.tensors);
  const Caller& caller = job.request.caller;
  for (;;) {
    const bool too_many = queue.size() >= limits_.max_queue;
    if (!too_many && bytes <= limits_.max_queue_bytes - queue.bytes()) return std::nullopt;
    const Refusal why = too_many ? Refusal::kQueueFull : Refusal::kQueueBytes;
    if (!evict) return why;
    const Job* excess = too_many ? queue.FindExcess(&JobQueue::Share::jobs, caller, 1)
                                 : queue.FindExcess(&JobQueue::Share::bytes, caller, bytes);
    if (excess == nullptr) return why;
    Refuse(queue.Remove(excess->ticket), why);
  }
}

void Scheduler::Refuse(const std::shared_ptr<Job>& job, Refusal why) {
  metrics_.OnRefusal(why);
  job->status = StatusOf(why, limits_);
  FinishIfOver(job);
}

void Scheduler::FinishIfOver(const std::shared_ptr<Job>& job) {
  if (job->pieces_running > 0 || (job->status.ok() && job->rows_left > 0)) return;
  if (job->status.ok() && !screen_.empty()) {
    screen_has_changed_ |= screen_.RecordHarmlessRun(TraitsOf(*job));
  }
  --in_flight_;
  finished_.push_back(job);
}

}  // namespace aotiserve
