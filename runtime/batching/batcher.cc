#include "runtime/batching/batcher.h"

#include <absl/log/log.h>

#include "runtime/batching/run_batch.h"

namespace aotiserve {
namespace {

constexpr int kBatchesBeforeHint = 4;

// Within what a condition variable can add to its clock.
std::chrono::nanoseconds TimeUntil(absl::Time time) {
  return absl::ToChronoNanoseconds(std::min(time - MonotonicNow(), absl::Hours(24)));
}

}  // namespace

Batcher::Batcher(const Signature& signature, BatchLimits limits,
                 std::vector<std::unique_ptr<Executor>> executors, BatchObserver& observer,
                 std::string padding_hint)
    : signature_(signature),
      observer_(observer),
      padding_hint_(std::move(padding_hint)),
      scheduler_(signature, limits, static_cast<int>(executors.size()), observer),
      expirer_([this](const std::stop_token& stop) { ExpireRequests(stop); }) {
  for (std::unique_ptr<Executor>& executor : executors) {
    workers_.emplace_back([this, executor = std::move(executor)] { Work(*executor); });
  }
}

Ticket Batcher::Submit(Request request) {
  Ticket ticket = 0;
  Update(
      [&](Scheduler& scheduler) { ticket = scheduler.Submit(std::move(request), MonotonicNow()); });
  work_changed_.notify_one();
  return ticket;
}

void Batcher::Cancel(Ticket ticket) {
  Update([&](Scheduler& scheduler) { scheduler.Cancel(ticket, MonotonicNow()); });
}

void Batcher::Drain() {
  Update([](Scheduler& scheduler) { scheduler.Close(); });
  work_changed_.notify_all();
  workers_.clear();
  expirer_ = {};
}

void Batcher::Update(absl::FunctionRef<void(Scheduler&)> change) {
  std::vector<std::shared_ptr<Job>> settled;
  {
    const MutexLock lock(mutex_);
    change(scheduler_);
    settled = scheduler_.TakeSettled();
    observer_.OnLoad(scheduler_.load());
    if (scheduler_.NextExpiry() < timer_) {
      timer_ = scheduler_.NextExpiry();
      timer_changed_.notify_one();
    }
  }
  for (const std::shared_ptr<Job>& job : settled) job->Complete();
}

void Batcher::Work(Executor& executor) {
  for (bool over = false; !over;) {
    std::optional<Batch> batch;
    Update([&](Scheduler& scheduler) {
      std::variant<Batch, absl::Time> next = scheduler.Next(MonotonicNow());
      if (Batch* ready = std::get_if<Batch>(&next)) {
        batch = std::move(*ready);
        if (scheduler.load().queued > 0) work_changed_.notify_one();
      } else if (scheduler.closed()) {
        over = true;
      } else if (!scheduler.HasSettled()) {
        work_changed_.wait_for(mutex_, TimeUntil(std::get<absl::Time>(next)));
      }
    });
    if (!batch) continue;
    if (batch->kept_apart && ++batches_kept_apart_ == kBatchesBeforeHint) {
      LOG_IF(WARNING, !padding_hint_.empty()) << padding_hint_;
    }
    BatchOutcome outcome = RunBatch(executor, signature_, *batch, observer_);
    Update([&](Scheduler& scheduler) {
      scheduler.Finish(*std::move(batch), std::move(outcome.results), outcome.took);
    });
  }
}

// The timer only ever moves earlier between wake-ups, so steady traffic costs this thread one
// wake-up for each deadline's length, not one for each request.
void Batcher::ExpireRequests(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    {
      const MutexLock lock(mutex_);
      const absl::Time set_for = timer_;
      const auto moved = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return timer_ != set_for; };
      if (timer_changed_.wait_for(mutex_, stop, TimeUntil(set_for), moved)) continue;
      timer_ = absl::InfiniteFuture();
    }
    Update([](Scheduler& scheduler) { scheduler.Expire(MonotonicNow()); });
  }
}

}  // namespace aotiserve
