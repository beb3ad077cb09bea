#include "runtime/batching/scheduler.h"

#include <random>
#include <ranges>

#include "tests/unit/queued_tasks.h"
#include "tests/unit/runtime/batching/simulation.h"

namespace aotiserve {
namespace {

using absl::Milliseconds;
using testing::ElementsAre;
using testing::HasSubstr;
using enum Dim::Role;

absl::Duration TenMilliseconds(int64_t /*rows*/, int64_t /*length*/) { return Milliseconds(10); }

Simulation Simulate(BatchLimits limits, Signature signature = RowsSignature(kRows),
                    int instances = 1) {
  return {std::move(signature), limits, instances, TenMilliseconds};
}

// Runs single rows until their time is known, and forgets those runs.
void WarmUp(Simulation& sim) {
  for (int i = 0; i < 3; ++i) {
    sim.Submit(1);
    sim.Advance(absl::Hours(2));
  }
  sim.runs.clear();
}

Urgency Within(const Simulation& sim, int milliseconds) {
  return {.deadline = sim.now + Milliseconds(milliseconds)};
}

TEST(Scheduler, JoinsEqualShapesUpToTheMaximumOldestFirst) {
  Simulation sim = Simulate({.max_batch_size = 8});
  sim.Submit(3, 9);
  sim.Submit(2, 5);
  sim.Submit(6, 9);
  sim.Submit(4, 9);
  sim.Drain();
  EXPECT_THAT(sim.runs, ElementsAre(Shape{7, 9}, Shape{2, 5}, Shape{6, 9}));
}

TEST(Scheduler, KeepsRowsTimesLengthWithinTheLimitInTokens) {
  Simulation sim =
      Simulate({.max_batch_size = 8, .max_batch_tokens = 60}, RowsSignature(kRows, kPadded));
  sim.Submit(5, 20);
  sim.Drain();
  sim.Submit(2, 20);
  sim.Submit(1, 21);  // With it, three rows would be over the limit.
  sim.Drain();
  sim.Submit(2, 100);
  sim.Drain();
  EXPECT_THAT(sim.runs, ElementsAre(Shape{3, 20}, Shape{2, 20}, Shape{2, 20}, Shape{1, 21},
                                    Shape{1, 100}, Shape{1, 100}));
}

TEST(Scheduler, FillsToTheLowerBoundAndSplitsAtTheMaximum) {
  Signature signature = RowsSignature(kRows);
  signature.dims[0].bounds = {4, 8};
  Simulation sim = Simulate({.max_batch_size = 8}, signature);
  const auto& call = sim.Submit(17);
  sim.Drain();
  EXPECT_THAT(sim.runs, ElementsAre(Shape{8, 1}, Shape{8, 1}, Shape{4, 1}));
  EXPECT_EQ(Values(call.result->at(0)), Values(call.sent));
}

TEST(Scheduler, SpreadsASplitRequestOverInstances) {
  Simulation sim = Simulate({.max_batch_size = 8}, RowsSignature(kRows), /*instances=*/3);
  const auto& call = sim.Submit(24);
  sim.Drain();
  EXPECT_EQ(call.replied - call.arrival, Milliseconds(10));
}

TEST(Scheduler, RunsNoMoreOfASplitRequestThatHasFailed) {
  Simulation sim = Simulate({.max_batch_size = 8});
  const auto& call = sim.Submit(80, 1, {}, /*poisoned=*/true);
  sim.Drain();
  EXPECT_EQ(Outcome(call.result), "INVALID_ARGUMENT: poison");
  EXPECT_EQ(sim.runs.size(), 1);
}

TEST(Scheduler, LetsOthersInBetweenThePiecesOfASplitRequest) {
  Simulation sim = Simulate({.max_batch_size = 8});
  const auto& large = sim.Submit(8000);
  for (int i = 0; i < 50; ++i) {
    sim.Advance(Milliseconds(95));
    sim.Submit(1, 2, Within(sim, 50));
  }
  sim.Drain();
  EXPECT_TRUE(std::ranges::all_of(sim.calls, &Simulation::Call::InTime));
  EXPECT_EQ(Values(large.result->at(0)), Values(large.sent));
}

TEST(Scheduler, RefusesASplitRequestOnlyIfItsBatchesCannotBeQuickEnough) {
  Simulation sim = Simulate({.max_batch_size = 64});
  WarmUp(sim);
  sim.Submit(1);
  const auto& feasible = sim.Submit(6400, 1, Within(sim, 2000));
  sim.Advance(absl::Seconds(2));
  EXPECT_TRUE(feasible.InTime());
  sim.Submit(1);
  sim.Advance();
  EXPECT_THAT(Outcome(sim.Submit(6400, 1, Within(sim, 900)).result), HasSubstr("cannot finish"));
}

TEST(Scheduler, TakesAPlaceInAFullQueueFromTheCallerWhoHasTheMost) {
  for (const BatchLimits limits : {BatchLimits{.max_queue = 4}, {.max_queue_bytes = 16}}) {
    Simulation sim = Simulate(limits);
    for (int i = 0; i < 4; ++i) sim.Submit(1);
    sim.caller = 1;
    for (int i = 0; i < 3; ++i) sim.Submit(1);
    sim.Drain();
    std::string served;
    for (const auto& call : sim.calls) served += call.result.ok() ? 'y' : 'n';
    EXPECT_EQ(served, "yynnyyn");
  }
}

TEST(Scheduler, KeepsMostOfAModelForOthersWhileACallerKeepsCrashingIt) {
  for (const bool varies : {false, true}) {
    Simulation sim = Simulate({.max_batch_size = 8}, RowsSignature(kRows, kPadded));
    sim.on_poison.kind = Failure::Kind::kCrashed;
    sim.restart_time = Milliseconds(500);
    const Simulation::Call* good = &sim.Submit(1, 50);
    int served = 0;
    for (int step = 0; step < 6000; ++step) {
      sim.caller = 1;
      if (step % 10 == 0) sim.Submit(1, varies ? 40 + step / 10 % 30 : 50, {}, /*poisoned=*/true);
      sim.Advance(Milliseconds(10));
      if (good->replies == 0) continue;
      ASSERT_EQ(Outcome(good->result), "OK");
      ++served;
      sim.caller = 0;
      good = &sim.Submit(1, 50);
    }
    EXPECT_GT(served, 4000);
    EXPECT_GT(sim.failures, 10);  // The offender still hears what is wrong.
  }
}

TEST(Scheduler, FindsOutACallerWhoNeverWaitsForARestart) {
  Simulation sim = Simulate({.max_batch_size = 8});
  sim.on_poison.kind = Failure::Kind::kCrashed;
  sim.restart_time = Milliseconds(500);
  for (int step = 0; step < 3000; ++step) {
    sim.caller = 1;
    if (step % 10 == 0) sim.Submit(1, 1, Within(sim, 100), /*poisoned=*/true);
    sim.caller = 0;
    sim.Submit(1);
    sim.Advance(Milliseconds(10));
  }
  EXPECT_LT(sim.failures, 16);  // Of the 60 that 30 seconds hold.
}

TEST(Scheduler, RetriesNothingForACallerWhoLeftDuringACrash) {
  Simulation sim = Simulate({.max_batch_size = 8});
  sim.on_poison.kind = Failure::Kind::kCrashed;
  for (int i = 0; i < 7; ++i) sim.Submit(1, 1, {}, /*poisoned=*/true);
  const auto& good = sim.Submit(1);
  sim.Advance();
  for (Ticket ticket = 0; ticket < 7; ++ticket) sim.Cancel(ticket);
  sim.Drain();
  EXPECT_TRUE(good.InTime());
  EXPECT_EQ(sim.failures, 1);
}

TEST(Scheduler, SlowsNoGoodRequestOfAProxyWhoseOtherClientKeepsCrashingTheModel) {
  Simulation sim = Simulate({.max_batch_size = 8});
  sim.on_poison.kind = Failure::Kind::kCrashed;
  sim.restart_time = Milliseconds(500);
  absl::Duration longest;
  std::vector<const Simulation::Call*> good;
  for (int step = 0; step < 3000; ++step) {
    if (step % 100 == 0) sim.Submit(1, 1, {}, /*poisoned=*/true);
    if (step % 2 == 0) good.push_back(&sim.Submit(1));
    sim.Advance(Milliseconds(10));
  }
  sim.Drain();
  for (const auto* call : good | std::views::drop(200)) {
    longest = std::max(longest, call->replied - call->arrival);
  }
  EXPECT_LT(longest, Milliseconds(600));  // One restart, and no pause.
  EXPECT_TRUE(std::ranges::all_of(good, &Simulation::Call::InTime));
}

TEST(Scheduler, PadsAsMuchAsARunCostsOrASixteenth) {
  const auto runs = [](const std::vector<int64_t>& lengths) {
    Simulation sim = Simulate({.max_batch_size = 8}, RowsSignature(kRows, kPadded));
    for (const int64_t length : lengths) sim.Submit(1, length);
    sim.Drain();
    return sim.runs;
  };
  EXPECT_THAT(runs({2, 34}), ElementsAre(Shape{2, 34}));
  EXPECT_THAT(runs({2, 35}), ElementsAre(Shape{1, 2}, Shape{1, 35}));
  EXPECT_THAT(runs({750, 850}), ElementsAre(Shape{2, 850}));
  EXPECT_THAT(runs({750, 851}), ElementsAre(Shape{1, 750}, Shape{1, 851}));
  EXPECT_THAT(runs({50, 5, 52, 49}), ElementsAre(Shape{3, 52}, Shape{1, 5}));
}

TEST(Scheduler, TakesRowsOfSimilarLengthFromAnyRequests) {
  Simulation sim = Simulate({.max_batch_size = 8}, RowsSignature(kRows, kPadded));
  sim.SubmitRows({5, 100, 9, 95});
  sim.SubmitRows({98, 7, 7});
  sim.Submit(1, 8);
  sim.Drain();
  EXPECT_THAT(sim.runs, ElementsAre(Shape{5, 9}, Shape{3, 100}));
  for (const auto& call : sim.calls) EXPECT_EQ(Values(call.result->at(0)), Values(call.sent));
}

TEST(Scheduler, FillsTheBudgetOfTokensWithMoreRowsTheShorterTheyAre) {
  Simulation sim =
      Simulate({.max_batch_size = 8, .max_batch_tokens = 60}, RowsSignature(kRows, kPadded));
  sim.SubmitRows({30, 10, 10, 30, 10, 10, 10, 30, 10});
  sim.Drain();
  EXPECT_THAT(sim.runs, ElementsAre(Shape{6, 10}, Shape{2, 30}, Shape{1, 30}));
}

TEST(Scheduler, PadsNoRowOfAModelThatMayNotBePadded) {
  Simulation sim = Simulate({.max_batch_size = 8});
  const auto& call = sim.SubmitRows({5, 6, 5});
  sim.Drain();
  EXPECT_THAT(sim.runs, ElementsAre(Shape{2, 5}, Shape{1, 6}));
  EXPECT_EQ(Values(call.result->at(0)), Values(call.sent));
}

TEST(Scheduler, CrashesOnlyTwiceForARequestOfManyBadRows) {
  Simulation sim = Simulate({.max_batch_size = 8}, RowsSignature(kRows, kPadded));
  sim.on_poison.kind = Failure::Kind::kCrashed;
  const auto& good = sim.SubmitRows({3, 1, 2});
  const auto& bad = sim.Submit(5, 5, {}, /*poisoned=*/true, {1, 2, 3, 4, 5});
  sim.Drain();
  EXPECT_EQ(Values(good.result.value().at(0)), Values(good.sent));
  EXPECT_THAT(Outcome(bad.result), HasSubstr("poison"));
  EXPECT_EQ(sim.failures, 2);
}

TEST(Scheduler, LetsAQueryPassAnotherCallersBacklog) {
  Simulation sim = Simulate({.max_batch_size = 8});
  for (int i = 0; i < 40; ++i) sim.Submit(i % 2 == 0 ? 8 : 80);
  sim.caller = 1;
  for (int i = 0; i < 20; ++i) {
    sim.Advance(Milliseconds(33));
    sim.Submit(1, 2, Within(sim, 30));
  }
  sim.Drain();
  EXPECT_TRUE(std::ranges::all_of(sim.calls, &Simulation::Call::InTime));
}

TEST(Scheduler, SharesTheWorkEvenlyWhateverTheSizeOfRequests) {
  Simulation sim = Simulate({.max_batch_size = 8});
  for (int i = 0; i < 200; ++i) sim.Submit(8, 4);
  sim.caller = 1;
  for (int i = 0; i < 200; ++i) sim.Submit(8, 1);
  sim.Advance(absl::Seconds(1));
  EXPECT_NEAR(std::ranges::count(sim.runs, Shape{8, 4}), 20, 1);
}

TEST(Scheduler, LetsNoStreamOfNewCallersStarveABacklog) {
  Simulation sim = Simulate({});
  sim.Submit(1);
  const auto& second = sim.Submit(1);
  for (int i = 0; i < 100; ++i) {
    ++sim.caller;
    sim.Submit(1);
    sim.Advance(Milliseconds(10));
  }
  EXPECT_LT(second.replied - second.arrival, Milliseconds(50));
  EXPECT_EQ(second.replies, 1);
}

TEST(Scheduler, RefusesNoLargeRequestOnAnEstimateFromSmallOnes) {
  Simulation sim = Simulate({});
  WarmUp(sim);
  sim.Submit(1);
  sim.Advance();
  const auto& large = sim.Submit(1, 10'000, Within(sim, 30));
  sim.Drain();
  EXPECT_TRUE(large.InTime());
}

TEST(Scheduler, HoldsBackWorkWhoseResultsHaveNoRoomAndRunsTheRest) {
  QueuedTasks tasks;
  const auto budget = std::make_shared<Budget>(Limits{.max_memory = 90'000}, tasks.dispatch());
  std::deque<std::optional<Budget::Results>> rooms;
  Simulation sim = Simulate({});
  const auto submit = [&](int64_t length) -> const auto& {
    sim.results = &rooms.emplace_back(budget->Open({}, nullptr)).value();
    return sim.Submit(1, length);
  };
  submit(10'000);
  const auto& held = submit(10'000);
  const auto& small = submit(1);
  sim.Advance(absl::Seconds(1));
  EXPECT_EQ(held.replies, 0);
  EXPECT_TRUE(small.InTime());
  rooms[0].reset();
  sim.Advance(Milliseconds(20));
  EXPECT_TRUE(held.InTime());
}

TEST(Scheduler, WaitsForAFullBatchFromTheOldestArrival) {
  Simulation sim = Simulate({.max_batch_size = 8, .max_delay = Milliseconds(50)});
  const auto& first = sim.Submit(1);
  sim.Advance(Milliseconds(30));
  sim.Submit(2);
  sim.Advance(Milliseconds(100));
  EXPECT_THAT(sim.runs, ElementsAre(Shape{3, 1}));
  EXPECT_EQ(first.replied - first.arrival, Milliseconds(60));
}

TEST(Scheduler, DoesNotHoldAFullBatchOrAFullQueue) {
  Simulation sim = Simulate({.max_batch_size = 8, .max_delay = absl::Hours(1), .max_queue = 4},
                            RowsSignature(kRows, kPadded));
  sim.Submit(4, 10);
  sim.Submit(4, 12);
  sim.Submit(1, 50);
  sim.Advance(Milliseconds(20));
  EXPECT_THAT(sim.runs, ElementsAre(Shape{8, 12}));
  for (int i = 0; i < 3; ++i) sim.Submit(1, 50);
  sim.Advance();
  EXPECT_THAT(sim.runs, ElementsAre(Shape{8, 12}, Shape{4, 50}));
}

TEST(Scheduler, DoesNotHoldARequestThatMustRunAlone) {
  Simulation sim = Simulate({.max_batch_size = 2, .max_delay = absl::Hours(1)});
  sim.on_poison.kind = Failure::Kind::kCrashed;
  sim.Submit(1, 1, {}, /*poisoned=*/true);
  const auto& good = sim.Submit(1);
  sim.Advance(absl::Seconds(1));
  EXPECT_TRUE(good.InTime());
}

TEST(Scheduler, NeverLetsTheDelayCostADeadline) {
  for (const int milliseconds : {11, 15, 100}) {
    Simulation sim = Simulate({.max_batch_size = 8, .max_delay = absl::Hours(1)});
    WarmUp(sim);
    const auto& call = sim.Submit(1, 1, Within(sim, milliseconds));
    sim.Advance(absl::Seconds(1));
    EXPECT_TRUE(call.InTime()) << milliseconds;
  }
}

TEST(Scheduler, FreesThePlaceOfACancelledOrExpiredRequestAtOnce) {
  Simulation sim = Simulate({.max_queue = 2});
  sim.Submit(1);
  sim.Advance();
  const auto& cancelled = sim.Submit(1);
  const auto& expired = sim.Submit(1, 1, {.timeout = Milliseconds(2)});
  EXPECT_THAT(Outcome(sim.Submit(1).result), HasSubstr("RESOURCE_EXHAUSTED"));
  sim.Cancel(1);
  sim.Advance(Milliseconds(2));
  EXPECT_THAT(Outcome(cancelled.result), HasSubstr("CANCELLED"));
  EXPECT_THAT(Outcome(expired.result), HasSubstr("DEADLINE_EXCEEDED"));
  EXPECT_EQ(sim.queue_state().queued, 0);
  sim.Drain();
  EXPECT_EQ(sim.runs.size(), 1);
}

TEST(Scheduler, BoundsTheQueueToTheByte) {
  Simulation sim = Simulate({.max_queue_bytes = 40});
  sim.Submit(1, 9);
  EXPECT_THAT(Outcome(sim.Submit(1, 2).result), HasSubstr("max_queue_bytes of 40"));
  EXPECT_EQ(sim.Submit(1, 1).replies, 0);
}

TEST(Scheduler, RefusesOnArrivalWhatCannotFinishInTime) {
  Simulation sim = Simulate({});
  WarmUp(sim);
  sim.Submit(1);
  sim.Advance();
  sim.Submit(1);
  EXPECT_THAT(Outcome(sim.Submit(1, 1, Within(sim, 31)).result), HasSubstr("cannot finish"));
  const auto& admitted = sim.Submit(1, 1, Within(sim, 37));
  sim.Drain();
  EXPECT_TRUE(admitted.InTime());
}

TEST(Scheduler, RefusesOnArrivalWhileAFreeInstanceWaitsForItsTurn) {
  Simulation sim = Simulate({});
  WarmUp(sim);
  for (int i = 0; i < 5; ++i) sim.Submit(1);
  EXPECT_THAT(Outcome(sim.Submit(1, 1, Within(sim, 50)).result), HasSubstr("cannot finish"));
}

TEST(Scheduler, ExpectsEachBatchToWaitForItsTurnOnceTwoHave) {
  Simulation sim = Simulate({});
  WarmUp(sim);
  sim.Submit(1);
  sim.OnTurn(Milliseconds(30));
  EXPECT_EQ(sim.Submit(1, 1, Within(sim, 50)).replies, 0);
  sim.OnTurn(Milliseconds(30));
  EXPECT_THAT(Outcome(sim.Submit(1, 1, Within(sim, 140)).result), HasSubstr("cannot finish"));
  EXPECT_EQ(sim.Submit(1, 1, Within(sim, 150)).replies, 0);
}

TEST(Scheduler, ChecksAgainAtDispatch) {
  Simulation sim = Simulate({});
  WarmUp(sim);
  sim.Submit(1);
  sim.Advance();
  const auto& overtaken = sim.Submit(1, 1, Within(sim, 25));
  sim.Submit(1, 1, {.priority = 1});
  sim.Drain();
  EXPECT_THAT(Outcome(overtaken.result), HasSubstr("cannot finish"));
  EXPECT_EQ(sim.runs.size(), 2);
}

TEST(Scheduler, RecoversFromSlowRunsSinceAnIdleInstanceTakesAnything) {
  absl::Duration run_time = absl::Seconds(5);
  Simulation sim(RowsSignature(kRows), {}, 1, [&](int64_t, int64_t) { return run_time; });
  WarmUp(sim);
  run_time = Milliseconds(10);
  const auto& call = sim.Submit(1, 1, Within(sim, 50));
  sim.Drain();
  EXPECT_TRUE(call.InTime());
}

TEST(Scheduler, ServesByPriorityWithTheDefaultInTheMiddle) {
  Simulation sim = Simulate({});
  for (const int64_t priority : {100, 0, 2, 1}) {
    sim.Submit(1, priority % 99 + 1, {.priority = static_cast<uint64_t>(priority)});
  }
  sim.Drain();
  std::vector<int64_t> finished;
  for (const auto& call : sim.calls) finished.push_back(absl::ToUnixMillis(call.replied));
  EXPECT_THAT(finished, ElementsAre(40, 30, 20, 10));
}

TEST(Scheduler, StarvesNeitherALowPriorityNorARareLength) {
  Simulation sim = Simulate({.max_batch_size = 2}, RowsSignature(kRows, kPadded));
  const auto& low = sim.Submit(1, 10, {.priority = 3});
  const auto& rare = sim.Submit(1, 99, {.priority = 1});
  while (sim.now < low.arrival + 2 * JobQueue::kWaitPerLevel + absl::Seconds(1)) {
    sim.Submit(2, 10, {.priority = 1});
    sim.Submit(2, 10, {.priority = 1});
    sim.Advance(Milliseconds(20));
  }
  EXPECT_EQ(rare.replied - rare.arrival, Milliseconds(10));
  EXPECT_TRUE(low.InTime());
}

struct Machine {
  const char* name;
  double fixed_ms;
  double row_ms;
  int deadline_ms;
};

// The deadlines run from under one full batch, which forces smaller ones, to many.
TEST(Scheduler, HoldsGoodputUnderOverload) {
  for (const Machine& device : {Machine{"linear", 0.2, 2, 40}, Machine{"linear", 0.2, 2, 500},
                                Machine{"flat", 10, 0.02, 40}, Machine{"mixed", 5, 0.5, 80}}) {
    for (const double overload : {2, 5}) {
      std::mt19937 random(1);
      const auto batch_ms = [&](int64_t rows) {
        return device.fixed_ms + device.row_ms * static_cast<double>(rows);
      };
      Simulation sim(RowsSignature(kRows), {.max_batch_size = 32}, 1, [&](int64_t rows, int64_t) {
        return Milliseconds(batch_ms(rows) * std::uniform_real_distribution(0.9, 1.1)(random));
      });
      const double capacity = 32 / batch_ms(32);  // Each millisecond.
      for (int i = 0; i < 20'000; ++i) {
        sim.Submit(1, 1, Within(sim, device.deadline_ms));
        sim.Advance(Milliseconds(std::exponential_distribution(capacity * overload)(random)));
      }
      const auto learnt = sim.calls | std::views::drop(5000);  // It starts with no run times.
      const auto in_time =
          static_cast<double>(std::ranges::count_if(learnt, &Simulation::Call::InTime));
      const double possible = capacity * absl::ToDoubleMilliseconds(sim.now - learnt[0].arrival);
      EXPECT_GT(in_time / possible, 0.93)
          << device.name << ", " << device.deadline_ms << " ms, " << overload << "x";
    }
  }
}

}  // namespace
}  // namespace aotiserve
