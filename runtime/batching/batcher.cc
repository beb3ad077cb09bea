#include "runtime/batching/batcher.h"

#include <future>

#include <absl/log/log.h>

#include "config/text.h"

namespace aotiserve {
namespace {

constexpr int kBatchesBeforeHint = 4;
// How soon an idle instance notices that its worker has died.
constexpr absl::Duration kLongestSleep = absl::Seconds(1);
// Between attempts to start a worker.
constexpr absl::Duration kFirstPause = absl::Milliseconds(250);
constexpr absl::Duration kLongestPause = absl::Seconds(30);

std::chrono::nanoseconds TimeUntil(absl::Time time) {
  return absl::ToChronoNanoseconds(std::min(time - MonotonicNow(), kLongestSleep));
}

void Complete(std::vector<std::shared_ptr<Job>> finished) {
  for (std::shared_ptr<Job>& job : finished) std::exchange(job, nullptr)->Complete();
}

// Tells when an instance has had no more use for its largest batch's memory for a while.
class StagingPeak {
 public:
  void Record(int64_t bytes) {
    if (bytes <= kKeptStaging || bytes < peak_ / 2) return;
    peak_ = std::max(peak_, bytes);
    needed_at_ = MonotonicNow();
  }
  // True once for each peak.
  bool HasPassed() {
    if (peak_ == 0 || MonotonicNow() - needed_at_ < absl::Seconds(2)) return false;
    peak_ = 0;
    return true;
  }

 private:
  int64_t peak_ = 0;
  absl::Time needed_at_;
};

}  // namespace

Batcher::Batcher(const Signature& batched, const Signature& compiled, const RunContext& context,
                 Options options, std::vector<std::unique_ptr<Executor>> executors)
    : batched_(batched),
      compiled_(compiled),
      context_(context),
      options_(std::move(options)),
      executors_(std::move(executors)),
      scheduler_(batched, options_.limits, static_cast<int>(executors_.size()), context.metrics),
      expirer_([this](const std::stop_token& stop) { ExpireRequests(stop); }) {
  if (options_.audit.share > 0) audit_.emplace(batched, context, options_.audit);
  for (const std::unique_ptr<Executor>& executor : executors_) {
    std::promise<void> prepared;
    const std::future<void> done = prepared.get_future();
    threads_.emplace_back([this, &executor, prepared = std::move(prepared)]() mutable {
      if (options_.prepare) options_.prepare(*executor);
      prepared.set_value();
      Work(*executor);
    });
    done.wait();
  }
}

Batcher::~Batcher() {  // NOLINT(bugprone-exception-escape): each FailureOr is checked before use.
  Update([&](Scheduler& scheduler) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    scheduler.Drain();
    ending_ = true;
  });
  work_changed_.NotifyAll();
  ending_changed_.notify_all();
  threads_.clear();
  expirer_ = {};
  const MutexLock lock(mutex_);
  while (dispatched_ > 0) dispatch_ended_.wait(mutex_);
}

Ticket Batcher::Submit(Request request) {
  const bool alone = !BindForBatching(request.inputs);
  if (alone) {
    absl::StatusOr<std::vector<int64_t>> dims = BindDims(compiled_, request.inputs.tensors);
    if (!dims.ok()) {
      std::move(request.done)(
          WithContext("it has to run alone, just as it was sent", dims.status()));
      return kNoTicket;
    }
    request.inputs.dims = *std::move(dims);
  }
  Ticket ticket = 0;
  Update([&](Scheduler& scheduler) {
    ticket = scheduler.Submit(std::move(request), MonotonicNow(), alone ? &compiled_ : nullptr);
  });
  work_changed_.NotifyOne();
  return ticket;
}

bool Batcher::BindForBatching(ValidInputs& inputs) const {
  if (failed_audit_) return false;
  if (inputs.dims.size() != batched_.dims.size()) {  // Some are tied.
    absl::StatusOr<std::vector<int64_t>> tied = BindDims(batched_, inputs.tensors);
    if (!tied.ok()) return false;
    inputs.dims = *std::move(tied);
  }
  // No probe shows that an empty input may be merged, filled or padded. A jagged one only leaves
  // its rows empty.
  return std::ranges::equal(inputs.dims, batched_.dims, [](int64_t size, const Dim& dim) {
    return size > 0 || dim.role == Dim::Role::kJagged;
  });
}

void Batcher::Cancel(Ticket ticket) {
  Update([&](Scheduler& scheduler) { scheduler.Cancel(ticket, MonotonicNow()); });
}

void Batcher::Drain() {
  Update([](Scheduler& scheduler) { scheduler.Drain(); });
  work_changed_.NotifyAll();
}

void Batcher::Update(absl::FunctionRef<void(Scheduler&)> change) {
  std::vector<std::shared_ptr<Job>> finished;
  {
    const MutexLock lock(mutex_);
    change(scheduler_);
    finished = scheduler_.TakeFinished();
    context_.metrics.SetQueueState(scheduler_.queue_state());
    if (scheduler_.NextExpiry() < timer_) {
      timer_ = scheduler_.NextExpiry();
      timer_changed_.notify_one();
    }
  }
  if (finished.size() < 2 || !options_.dispatch) return Complete(std::move(finished));
  {
    const MutexLock lock(mutex_);
    ++dispatched_;
  }
  options_.dispatch([this, finished = std::move(finished)]() mutable {
    Complete(std::move(finished));
    const MutexLock lock(mutex_);
    if (--dispatched_ == 0) dispatch_ended_.notify_all();
  });
}

void Batcher::Work(Executor& executor) {
  StagingPeak peak;
  bool crashed = false;
  for (bool over = false; !over && AwaitRestart(executor);) {
    if (peak.HasPassed()) executor.Shrink();
    std::optional<Batch> batch;
    Update([&](Scheduler& scheduler) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      if (std::exchange(crashed, false)) scheduler.OnRestarted(MonotonicNow());
      std::variant<Batch, absl::Time> next = scheduler.Next(MonotonicNow());
      if (Batch* ready = std::get_if<Batch>(&next)) {
        batch = std::move(*ready);
        if (scheduler.queue_state().queued > 0) work_changed_.NotifyOne();
      } else if (ending_) {
        over = true;
      } else if (!scheduler.HasFinished()) {
        work_changed_.WaitFor(mutex_, TimeUntil(std::get<absl::Time>(next)));
      }
    });
    if (!batch) continue;
    if (batch->kept_apart && ++batches_kept_apart_ == kBatchesBeforeHint) {
      LOG_IF(WARNING, !options_.padding_hint.empty()) << options_.padding_hint;
    }
    BatchOutcome outcome = RunBatch(executor, context_, *batch, [&] {
      Update([&](Scheduler& scheduler) { scheduler.Retry(*batch, MonotonicNow()); });
    });
    const bool device_lost = outcome.device_lost;
    if (device_lost) device_lost_ = true;  // Before any caller hears of it.
    crashed = !outcome.crashes.empty();
    peak.Record(outcome.staged_bytes);
    const auto sample = audit_ ? audit_->Pick(*batch, outcome) : std::nullopt;
    Update([&](Scheduler& scheduler) { scheduler.Finish(*std::move(batch), std::move(outcome)); });
    if (device_lost) return CountInstance(-1);
    if (sample && !audit_->Check(*sample, executor)) {
      failed_audit_ = true;
      Update([](Scheduler& scheduler) { scheduler.StopMerging(); });
      work_changed_.NotifyAll();
    }
  }
}

// Only a failed start is followed by a pause. Otherwise one caller could keep a model down.
bool Batcher::AwaitRestart(Executor& executor) {
  if (executor.RestartIfDead().ok()) return true;
  CountInstance(-1);
  absl::Duration pause = kFirstPause;
  do {
    const MutexLock lock(mutex_);
    const auto ending = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return ending_; };
    if (ending_changed_.wait_for(mutex_, absl::ToChronoNanoseconds(pause), ending)) return false;
    pause = std::min(pause * 2, kLongestPause);
  } while (!executor.RestartIfDead().ok());
  CountInstance(1);
  return true;
}

void Batcher::CountInstance(int change) {
  Update([&](Scheduler& scheduler) { scheduler.SetInstances(scheduler.instances() + change); });
  work_changed_.NotifyOne();  // This one may have been woken for a request.
}

Health Batcher::health() {
  const MutexLock lock(mutex_);
  const bool hung = MonotonicNow() - scheduler_.BusySince() > options_.hung_after;
  if (device_lost_ || hung) return Health::kLost;
  return scheduler_.instances() > 0 ? Health::kServing : Health::kDown;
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
