#include "runtime/batching/batcher.h"

#include <absl/log/log.h>

#include "config/text.h"

namespace aotiserve {
namespace {

using enum RunPool::TurnEnd;

constexpr int kBatchesBeforeHint = 4;
// Longer runs would hold up the network, and gain little from staying on its thread.
constexpr absl::Duration kQuickRun = absl::Microseconds(500);
// Between attempts to start a worker.
constexpr absl::Duration kFirstPause = absl::Milliseconds(250);
constexpr absl::Duration kLongestPause = absl::Seconds(30);

// When to look for idle instances whose worker has died. All models share the wake-up.
absl::Time NextWholeSecond() {
  return absl::FromUnixSeconds(absl::ToUnixSeconds(MonotonicNow()) + 1);
}

void Complete(std::vector<std::shared_ptr<Job>> finished) {
  for (std::shared_ptr<Job>& job : finished) std::exchange(job, nullptr)->Complete();
}

}  // namespace

Batcher::Batcher(const Signature& batched, const Signature& compiled, const RunContext& context,
                 Options options, std::vector<std::unique_ptr<Executor>> executors)
    : batched_(batched),
      compiled_(compiled),
      context_(context),
      options_(std::move(options)),
      member_(new RunPool::Member{{.cores = options_.cores}, options_.threads}),
      instances_(executors.size()),
      scheduler_(batched, options_.limits, static_cast<int>(executors.size()), context.metrics),
      alarm_([this] { OnAlarm(); }) {
  if (options_.audit.share > 0) audit_.emplace(batched, context, options_.audit);
  for (size_t i = 0; i < executors.size(); ++i) {
    Instance& instance = instances_[i];
    instance.executor = std::move(executors[i]);
    if (options_.runs_on == RunsOn::kOwnThreads) instance.own_thread = RunPool::OfOneThread();
    const MutexLock lock(mutex_);
    free_.push_back(&instance);
    if (!options_.prepare) continue;
    ++tasks_;
    OnPool(instance, [&] {
      options_.prepare(*instance.executor);
      return kNoBatch;
    });
    while (tasks_ > 0) tasks_ended_.Wait(mutex_);
  }
  const MutexLock lock(mutex_);
  RingBy(NextWholeSecond());
}

Batcher::~Batcher() {  // NOLINT(bugprone-exception-escape): each FailureOr is checked before use.
  alarm_.Stop();
  Drain();
  const MutexLock lock(mutex_);
  while (tasks_ > 0) tasks_ended_.Wait(mutex_);
  if (options_.prepare) RunPool::Shared().RenewThreads();  // The library is in this process.
}

Ticket Batcher::Submit(Request request) {
  // After a failed audit, rows of different lengths still run apart, each range by itself.
  const bool alone = (failed_audit_ && request.lengths.empty()) || !BindForBatching(request.inputs);
  if (!request.lengths.empty() && (alone || !batched_.LengthDim())) request.lengths.clear();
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
  return ticket;
}

bool Batcher::BindForBatching(ValidInputs& inputs) const {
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
}

void Batcher::OnPool(Instance& instance, RunPool::Turn task) {
  RunPool& pool = instance.own_thread ? *instance.own_thread : RunPool::Shared();
  pool.Post(instance.own_thread ? std::make_shared<RunPool::Member>() : member_,
            [this, task = std::move(task)]() mutable {
              const RunPool::TurnEnd end = task();
              if (end == kBatchAndMore) return end;
              task = nullptr;
              EndTask();
              return end;
            });
}

void Batcher::OnDispatch(auto task) {
  options_.dispatch([this, task = std::move(task)]() mutable {
    task();
    EndTask();
  });
}

void Batcher::EndTask() {
  const MutexLock lock(mutex_);
  if (--tasks_ == 0) tasks_ended_.NotifyAll();
}

void Batcher::Update(absl::FunctionRef<void(Scheduler&)> change, bool may_dispatch) {
  std::vector<std::shared_ptr<Job>> finished;
  Instance* called = nullptr;
  bool dispatches = false;
  {
    const MutexLock lock(mutex_);
    change(scheduler_);
    finished = scheduler_.TakeFinished();
    context_.metrics.SetQueueState(scheduler_.queue_state());
    RingBy(scheduler_.NextExpiry());
    called = std::exchange(held_, false) ? nullptr : CallInstance();
    dispatches = may_dispatch && finished.size() > 1 && options_.dispatch;
    tasks_ += static_cast<int>(called != nullptr) + static_cast<int>(dispatches);
  }
  if (called != nullptr && quick_) {
    OnDispatch([this, called] { TakeTurn(*called, /*on_pool=*/false); });
  } else if (called != nullptr) {
    OnPool(*called, [this, called] { return TakeTurn(*called, /*on_pool=*/true); });
  }
  if (!dispatches) return Complete(std::move(finished));
  OnDispatch([finished = std::move(finished)]() mutable { Complete(std::move(finished)); });
}

Instance* Batcher::CallInstance() {
  if (called_at_ || free_.empty() || scheduler_.queue_state().queued == 0) return nullptr;
  called_at_ = MonotonicNow();
  Instance* instance = free_.back();
  free_.pop_back();
  return instance;
}

// The alarm only ever moves earlier between rings, so steady traffic costs one ring for each
// deadline's length, not one for each request.
void Batcher::RingBy(absl::Time time) {
  if (time < alarm_at_) alarm_.RingBy(alarm_at_ = time);
}

void Batcher::OnAlarm() {
  std::vector<Instance*> due;
  const auto take = [&](std::vector<Instance*>& instances, auto is_due) {
    std::erase_if(instances, [&](Instance* one) { return is_due(*one) && due.emplace_back(one); });
  };
  Update([&](Scheduler& scheduler) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Time now = MonotonicNow();
    scheduler.Expire(now);
    take(free_, [](const Instance& one) { return one.NeedsUpkeep(); });
    take(down_, [&](const Instance& one) { return one.retry_at <= now; });
    tasks_ += static_cast<int>(due.size());
    alarm_at_ = absl::InfiniteFuture();
    RingBy(NextWholeSecond());
    for (const Instance* one : down_) RingBy(one->retry_at);
  });
  for (Instance* instance : due) {
    OnPool(*instance, [this, instance] {
      Maintain(*instance);
      return kNoBatch;
    });
  }
}

RunPool::TurnEnd Batcher::TakeTurn(Instance& instance, bool on_pool) {
  const bool needs_upkeep = instance.NeedsUpkeep();
  std::optional<Batch> batch;
  Update([&](Scheduler& scheduler) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Time now = MonotonicNow();
    scheduler.OnTurn(now - std::exchange(called_at_, std::nullopt).value_or(now));
    if (needs_upkeep) return;
    std::variant<Batch, absl::Time> next = scheduler.Next(now);
    if (Batch* ready = std::get_if<Batch>(&next)) {
      batch = std::move(*ready);
    } else {
      RingBy(std::get<absl::Time>(next));
      free_.push_back(&instance);
      held_ = true;
    }
  });
  if (needs_upkeep) Maintain(instance);
  if (!batch) return kNoBatch;
  if (on_pool || batch->usual_time.value_or(kQuickRun) < kQuickRun) {
    return Run(instance, *std::move(batch), on_pool);
  }
  const MutexLock lock(mutex_);
  ++tasks_;
  OnPool(instance, [this, &instance, slow = std::move(batch)]() mutable {
    if (!slow) return TakeTurn(instance, /*on_pool=*/true);
    return Run(instance, *std::exchange(slow, std::nullopt), /*on_pool=*/true);
  });
  return kNoBatch;
}

RunPool::TurnEnd Batcher::Run(Instance& instance, Batch batch, bool on_pool) {
  if (batch.kept_apart && ++batches_kept_apart_ == kBatchesBeforeHint) {
    LOG_IF(WARNING, !options_.padding_hint.empty()) << options_.padding_hint;
  }
  BatchOutcome outcome = RunBatch(*instance.executor, context_, batch, [&] {
    Update([&](Scheduler& scheduler) { scheduler.Retry(batch, MonotonicNow()); });
  });
  const bool device_lost = outcome.device_lost;
  if (device_lost) device_lost_ = true;  // Before any caller hears of it.
  quick_ = options_.runs_on == RunsOn::kDispatchIfQuick && options_.dispatch &&
           outcome.took.value_or(kQuickRun) < kQuickRun;
  const bool crashed = !outcome.crashes.empty();
  instance.crashed = crashed;
  instance.peak.Record(outcome.staged_bytes);
  const auto sample = audit_ ? audit_->Pick(batch, outcome) : std::nullopt;
  const bool is_free = !device_lost && !crashed && !sample;
  bool again = false;
  const auto finish = [&](Scheduler& scheduler) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    scheduler.Finish(std::move(batch), std::move(outcome));
    if (device_lost) scheduler.SetInstances(scheduler.instances() - 1);
    if (!is_free) return;
    free_.push_back(&instance);
    again = on_pool && !quick_ && CallInstance() != nullptr;
  };
  Update(finish, /*may_dispatch=*/on_pool);
  if (is_free || device_lost) return again ? kBatchAndMore : kBatch;
  if (sample && !audit_->Check(*sample, *instance.executor)) {
    failed_audit_ = true;
    Update([](Scheduler& scheduler) { scheduler.StopMerging(); });
  }
  Maintain(instance);
  return crashed ? kNoBatch : kBatch;
}

// Only a failed start is followed by a pause. Otherwise one caller could keep a model down.
void Batcher::Maintain(Instance& instance) {
  const bool can_run = instance.executor->RestartIfDead().ok();
  if (can_run && instance.peak.HasPassed()) {
    instance.peak = {};
    instance.executor->Shrink();
  }
  const bool could_run = instance.pause == absl::ZeroDuration();
  instance.pause =
      can_run ? absl::ZeroDuration() : std::clamp(2 * instance.pause, kFirstPause, kLongestPause);
  instance.retry_at = MonotonicNow() + instance.pause;
  Update([&](Scheduler& scheduler) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (can_run != could_run) scheduler.SetInstances(scheduler.instances() + (can_run ? 1 : -1));
    (can_run ? free_ : down_).push_back(&instance);
    if (!can_run) return RingBy(instance.retry_at);
    if (std::exchange(instance.crashed, false)) scheduler.OnRestarted(MonotonicNow());
  });
}

Health Batcher::health() {
  const MutexLock lock(mutex_);
  const bool hung = MonotonicNow() - scheduler_.BusySince() > options_.hung_after;
  if (device_lost_ || hung) return Health::kLost;
  return scheduler_.instances() > 0 ? Health::kServing : Health::kDown;
}

}  // namespace aotiserve
