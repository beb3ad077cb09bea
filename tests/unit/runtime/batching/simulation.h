// Drives a Scheduler for RowsSignature with a fake clock and fake instances.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "runtime/batching/run_batch.h"
#include "runtime/batching/scheduler.h"
#include "tests/unit/fake_executor.h"
#include "tests/unit/support.h"

namespace aotiserve {

// The model is the identity, but fails on kPoison. Every element of a request is different.
class Simulation {
 public:
  static constexpr double kPoison = -7;
  using RunTime = std::function<absl::Duration(int64_t rows, int64_t length)>;

  struct Call {
    Tensor sent;
    absl::Time arrival;
    Urgency urgency;
    int replies = 0;
    Result result = absl::UnknownError("no reply yet");
    absl::Time replied;

    bool InTime() const { return result.ok() && replied <= urgency.deadline; }
  };

  Simulation(Signature signature, BatchLimits limits, int instances, RunTime run_time)
      : signature_(std::move(signature)),
        run_time_(std::move(run_time)),
        instances_(instances),
        scheduler_(signature_, limits, instances, metrics_) {}
  ~Simulation() noexcept(false) { Drain(); }

  // Arrivals take effect at the next Advance, so that several can come at once.
  const Call& Submit(int64_t rows, int64_t length = 1, Urgency urgency = {}, bool poisoned = false,
                     const std::vector<int64_t>& lengths = {}) {
    const auto element = [&](size_t i) {
      if (!lengths.empty() && static_cast<int64_t>(i % length) >= lengths[i / length]) return 0.0;
      return poisoned ? kPoison : 1 + next_value_++ % (1 << 23);
    };
    Call& call = calls.emplace_back(Tensor::Generate(DType::kFloat32, {rows, length}, element), now,
                                    urgency);
    Completion done([this, &call](Result result) {
      ++call.replies;
      call.result = std::move(result);
      call.replied = now;
    });
    scheduler_.Submit({{{call.sent}, {rows, length}},
                       now,
                       urgency,
                       {},
                       std::move(done),
                       {caller},
                       results,
                       lengths},
                      now);
    Reply();
    return call;
  }

  // One row of each length, padded with zeros to the longest.
  const Call& SubmitRows(const std::vector<int64_t>& lengths) {
    return Submit(std::ssize(lengths), std::ranges::max(lengths), {}, false, lengths);
  }

  // A call's ticket is its index.
  void Cancel(Ticket ticket) {
    scheduler_.Cancel(ticket, now);
    Reply();
  }

  void Advance(absl::Duration time = absl::ZeroDuration()) {
    const absl::Time end = now + time;
    for (absl::Time next = Step(); next <= end; next = Step()) now = next;
    now = end;
  }

  void Drain() {
    scheduler_.Drain();
    for (absl::Time next = Step(); next != absl::InfiniteFuture(); next = Step()) now = next;
  }

  void OnTurn(absl::Duration waited) { scheduler_.OnTurn(waited); }

  QueueState queue_state() const { return scheduler_.queue_state(); }

  absl::Time now = absl::UnixEpoch();
  CallerId caller = 0;  // Both for the next calls.
  Budget::Results* results = nullptr;
  Failure on_poison = {.message = "poison"};
  absl::Duration restart_time;  // After each failed run.
  std::deque<Call> calls;
  int failures = 0;
  std::vector<Shape> runs;  // What the model saw, in order.

 private:
  struct Running {
    Batch batch;
    BatchOutcome outcome;
  };

  // Does all that is due now, and gives the time of the next event.
  absl::Time Step() {
    while (!running_.empty() && running_.begin()->first <= now) {
      auto [batch, outcome] = std::move(running_.extract(running_.begin()).mapped());
      const bool crashed = !outcome.crashes.empty();
      scheduler_.Finish(std::move(batch), std::move(outcome));
      if (crashed) scheduler_.OnRestarted(now);
    }
    scheduler_.Expire(now);
    absl::Time next = absl::InfiniteFuture();
    while (std::ssize(running_) < instances_) {
      std::variant<Batch, absl::Time> work = scheduler_.Next(now);
      if (const absl::Time* later = std::get_if<absl::Time>(&work)) {
        next = *later;
        break;
      }
      Start(std::get<Batch>(std::move(work)));
    }
    Reply();
    return std::min(
        {next, scheduler_.NextExpiry(), running_.empty() ? next : running_.begin()->first});
  }

  void Start(Batch batch) {
    absl::Duration took;
    FakeExecutor executor([&](const Tensor& x) -> FailureOr<Tensor> {
      runs.push_back(x.shape);
      took += run_time_(x.shape[0], x.shape[1]);
      if (std::ranges::count(Values(x), kPoison) == 0) return x;
      took += restart_time;
      ++failures;
      return on_poison;
    });
    BatchOutcome outcome = RunBatch(executor, {metrics_, faults_}, batch);
    if (outcome.took) outcome.took = took;
    running_.emplace(now + took, Running{std::move(batch), std::move(outcome)});
  }

  void Reply() {
    for (const std::shared_ptr<Job>& job : scheduler_.TakeFinished()) job->Complete();
  }

  const Signature signature_;
  const RunTime run_time_;
  const int instances_;
  ModelMetrics metrics_{"m", 1};
  FaultLog faults_{"m", /*stateful=*/false, metrics_};
  Scheduler scheduler_;
  std::multimap<absl::Time, Running> running_;  // By their ends.
  int next_value_ = 0;
};

}  // namespace aotiserve
