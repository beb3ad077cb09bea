#include "runtime/batching/batcher.h"

#include <future>
#include <latch>
#include <random>

#include "tests/unit/fake_executor.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::Each;
using testing::HasSubstr;

class BatcherTest : public testing::Test {
 protected:
  // Only a full batch runs, or what is left at a drain.
  static constexpr BatchLimits kFullOnly = {.max_batch_size = 4, .max_delay = absl::Hours(1)};

  void Start(BatchLimits limits, const Forward& forward, int instances = 1) {
    std::vector<std::unique_ptr<Executor>> executors(instances);
    for (auto& executor : executors) executor = std::make_unique<FakeExecutor>(forward);
    Start({.limits = limits}, std::move(executors));
  }

  void Start(Batcher::Options options, std::vector<std::unique_ptr<Executor>> executors) {
    batcher_ = std::make_unique<Batcher>(signature_, compiled_, RunContext{metrics_, faults_},
                                         std::move(options), std::move(executors));
  }

  std::future<Result> Submit(ValidInputs inputs, Urgency urgency = {}) {
    std::promise<Result> promise;
    std::future<Result> future = promise.get_future();
    last_ticket_ =
        batcher_->Submit({std::move(inputs),
                          MonotonicNow(),
                          urgency,
                          {},
                          Completion([promise = std::move(promise)](Result result) mutable {
                            promise.set_value(std::move(result));
                          })});
    return future;
  }

  void CancelLast() { batcher_->Cancel(last_ticket_); }
  Health health() { return batcher_->health(); }
  void Drain() { batcher_->Drain(); }
  void End() { batcher_.reset(); }

 private:
  const Signature signature_ = RowsSignature(Dim::Role::kRows);
  const Signature compiled_ = RowsSignature();
  ModelMetrics metrics_{"m", 1};
  FaultLog faults_{"m", /*stateful=*/false, metrics_};
  std::atomic<Ticket> last_ticket_ = 0;
  std::unique_ptr<Batcher> batcher_;
};

void ExpectRows(std::future<Result>& reply, const Shape& shape, double value) {
  const Result result = reply.get();
  ASSERT_EQ(Outcome(result), "OK");
  EXPECT_EQ(result->at(0).shape, shape);
  EXPECT_THAT(Values(result->at(0)), Each(value));
}

TEST_F(BatcherTest, PreparesAnExecutorWithItsOwnThreadOnThatThread) {
  std::thread::id prepared_on;
  std::vector<std::unique_ptr<Executor>> executors;
  executors.push_back(std::make_unique<FakeExecutor>([&](const Tensor& x) {
    EXPECT_EQ(std::this_thread::get_id(), prepared_on);
    return x;
  }));
  Start({.limits = {.max_batch_size = 1},
         .runs_on = Batcher::RunsOn::kOwnThreads,
         .prepare = [&](Executor&) { prepared_on = std::this_thread::get_id(); }},
        std::move(executors));
  EXPECT_NE(prepared_on, std::thread::id());
  EXPECT_EQ(Outcome(Submit(Rows(1)).get()), "OK");
}

TEST_F(BatcherTest, RunsOnlyBatchesOfASizeThatIsKnownToBeQuickThroughDispatch) {
  const std::unique_ptr<RunPool> network = RunPool::OfOneThread();
  thread_local bool on_network = false;
  const auto dispatch = [&](absl::AnyInvocable<void()> task) {
    network->Post(std::make_shared<RunPool::Member>(), [task = std::move(task)]() mutable {
      on_network = true;
      task();
      return RunPool::TurnEnd::kBatch;
    });
  };
  std::vector<std::unique_ptr<Executor>> executors;
  executors.push_back(std::make_unique<FakeExecutor>([](const Tensor& x) {
    return Tensor::Generate(x.dtype, x.shape, [](size_t) { return on_network ? 1 : 0; });
  }));
  Start({.limits = {.max_batch_size = 16},
         .dispatch = dispatch,
         .runs_on = Batcher::RunsOn::kDispatchIfQuick},
        std::move(executors));
  const auto ran_on_network = [&](int rows) { return Submit(Rows(rows)).get()->at(0).At(0) == 1; };

  EXPECT_FALSE(ran_on_network(1));
  int runs = 0;
  while (++runs < 1000 && !ran_on_network(1)) continue;
  EXPECT_LT(runs, 1000);
  EXPECT_FALSE(ran_on_network(16));
  End();
}

TEST_F(BatcherTest, GivesEveryCallerItsOwnRows) {
  Start(
      {.max_batch_size = 16, .max_queue = 2000},
      [](const Tensor& x) {
        EXPECT_LE(x.shape[0], 16);
        return x;
      },
      /*instances=*/3);
  std::vector<std::jthread> callers(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers[caller] = std::jthread([this, caller] {
      std::mt19937 random(caller);
      std::vector<Shape> shapes(500);
      std::vector<std::future<Result>> replies;
      for (int i = 0; i < 500; ++i) {
        shapes[i] = {std::uniform_int_distribution(1, 20)(random),
                     std::uniform_int_distribution(1, 3)(random)};
        replies.push_back(Submit(Rows(shapes[i][0], shapes[i][1], caller * 1000 + i)));
      }
      for (int i = 0; i < 500; ++i) ExpectRows(replies[i], shapes[i], caller * 1000 + i);
    });
  }
}

TEST_F(BatcherTest, RunsOnWhileRepliesAreDispatchedAndEndsOnlyAfterThem) {
  std::latch dispatched(2);
  std::latch release(1);
  std::array<std::jthread, 2> couriers;
  std::atomic<size_t> next = 0;  // Two batches may end on two threads at once.
  const auto dispatch = [&](absl::AnyInvocable<void()> task) {
    couriers.at(next++) = std::jthread([&release, task = std::move(task)]() mutable {
      release.wait();
      task();
    });
    dispatched.count_down();
  };
  std::vector<std::unique_ptr<Executor>> executors;
  executors.push_back(std::make_unique<FakeExecutor>([](const Tensor& x) { return x; }));
  Start({.limits = kFullOnly, .dispatch = dispatch}, std::move(executors));

  std::vector<std::future<Result>> replies(4);
  for (std::future<Result>& reply : replies) reply = Submit(Rows(2));
  dispatched.wait();
  release.count_down();
  End();
  for (const std::future<Result>& reply : replies) {
    EXPECT_EQ(reply.wait_for(std::chrono::seconds(0)), std::future_status::ready);
  }
}

TEST_F(BatcherTest, RefusesAtOnceWhenTheQueueIsFull) {
  std::latch running(1);
  std::latch release(1);
  Start({.max_queue = 1}, [&](const Tensor& x) {
    if (x.At(0) == 1) running.count_down();
    release.wait();
    return x;
  });
  auto first = Submit(Rows(1, 1, 1));
  running.wait();
  auto second = Submit(Rows(1, 1, 2));
  EXPECT_THAT(Outcome(Submit(Rows(1)).get()), HasSubstr("RESOURCE_EXHAUSTED: the queue is full"));
  release.count_down();
  End();
  ExpectRows(first, {1, 1}, 1);
  ExpectRows(second, {1, 1}, 2);
}

TEST_F(BatcherTest, ExpiresAndCancelsWhileEveryInstanceIsBusy) {
  std::latch running(1);
  std::latch release(1);
  Start({}, [&](const Tensor& x) {
    running.count_down();  // A second run would break the latch.
    release.wait();
    return x;
  });
  auto first = Submit(Rows(1));
  running.wait();
  auto cancelled = Submit(Rows(1));
  CancelLast();
  EXPECT_THAT(Outcome(cancelled.get()), HasSubstr("CANCELLED"));
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(Outcome(Submit(Rows(1), {.timeout = absl::Milliseconds(1)}).get()),
                HasSubstr("DEADLINE_EXCEEDED"));
  }
  release.count_down();
  End();
  ExpectRows(first, {1, 1}, 0);
}

TEST_F(BatcherTest, AnswersEveryRequestWhileOthersAreCancelledAndExpire) {
  Start({.max_batch_size = 4, .max_queue = 50}, [](const Tensor& x) { return x; }, /*instances=*/2);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([this] {
      std::vector<std::future<Result>> replies;
      for (int i = 0; i < 500; ++i) {
        replies.push_back(Submit(Rows(i % 9 + 1, 1, i), {.timeout = absl::Microseconds(i * 10)}));
        if (i % 3 == 0) CancelLast();
      }
      for (int i = 0; i < 500; ++i) {
        const Result result = replies[i].get();
        EXPECT_THAT(Outcome(result), testing::ContainsRegex("^(OK|CANCELLED|DEADLINE|RESOURCE)"));
        if (!result.ok()) continue;
        EXPECT_EQ(Values(result->at(0)), std::vector<double>(i % 9 + 1, i));
      }
    });
  }
}

TEST_F(BatcherTest, MakesNoRequestWaitForAFullBatchOnceItDrains) {
  Start(kFullOnly, [](const Tensor& x) { return x; });
  auto before = Submit(Rows(1, 1, 7));
  Drain();
  ExpectRows(before, {1, 1}, 7);
  auto after = Submit(Rows(1, 1, 8));
  ExpectRows(after, {1, 1}, 8);
}

TEST_F(BatcherTest, FailsOnlyTheRequestThatFailsAlone) {
  Start(kFullOnly, [](const Tensor& x) -> FailureOr<Tensor> {
    if (std::ranges::count(Values(x), 2) > 0) return Failure{.message = "no twos"};
    return x;
  });
  std::array<std::future<Result>, 4> replies;
  for (int i = 0; i < 4; ++i) replies[i] = Submit(Rows(1, 1, i));
  for (const int i : {0, 1, 3}) ExpectRows(replies[i], {1, 1}, i);
  EXPECT_EQ(Outcome(replies[2].get()), "INVALID_ARGUMENT: no twos");
}

TEST_F(BatcherTest, IsLostWithItsDeviceAndLeavesNobodyWaiting) {
  std::latch queued(1);
  Start({}, [&](const Tensor&) {
    queued.wait();
    return Failure{Failure::Kind::kDeviceLost, "lost"};
  });
  auto first = Submit(Rows(1));
  auto second = Submit(Rows(1));
  EXPECT_EQ(health(), Health::kServing);
  queued.count_down();
  EXPECT_THAT(Outcome(first.get()), HasSubstr("INTERNAL"));
  EXPECT_EQ(health(), Health::kLost);
  EXPECT_THAT(Outcome(second.get()), HasSubstr("UNAVAILABLE"));
  EXPECT_THAT(Outcome(Submit(Rows(1)).get()), HasSubstr("UNAVAILABLE"));
}

TEST_F(BatcherTest, IsLostForAsLongAsARunHangs) {
  std::latch running(1);
  std::latch release(1);
  std::vector<std::unique_ptr<Executor>> executors;
  executors.push_back(std::make_unique<FakeExecutor>([&](const Tensor& x) {
    running.count_down();
    release.wait();
    return x;
  }));
  Start({.hung_after = absl::ZeroDuration()}, std::move(executors));
  auto reply = Submit(Rows(1));
  running.wait();
  EXPECT_EQ(health(), Health::kLost);
  release.count_down();
  reply.wait();
  EXPECT_EQ(health(), Health::kServing);
  End();
}

TEST_F(BatcherTest, StopsMergingOnceTheAuditFindsAWrongReply) {
  std::latch audited(1);
  std::vector<std::unique_ptr<Executor>> executors;
  executors.push_back(std::make_unique<FakeExecutor>([&](const Tensor& x) {
    if (x.shape[0] == 2) audited.count_down();
    return Tensor::Generate(x.dtype, x.shape, [&](size_t) { return x.shape[0]; });
  }));
  Start({.limits = kFullOnly, .audit = {.share = 0.5, .typical_sizes = {0}}}, std::move(executors));
  Submit(Rows(2));
  Submit(Rows(2));
  audited.wait();
  // Whether they arrive before the verdict or after it, they would have made a full batch.
  auto third = Submit(Rows(1));
  auto fourth = Submit(Rows(3));
  ExpectRows(third, {1, 1}, 1);
  ExpectRows(fourth, {3, 1}, 3);
  EXPECT_THAT(Outcome(Submit(Rows(65)).get()), HasSubstr("it has to run alone"));
}

TEST_F(BatcherTest, NeverGuessesWhoseRowsAreWhose) {
  Start(kFullOnly, [](const Tensor& x) { return x.Slice(0, 0, 1); });
  auto first = Submit(Rows(2, 1, 1));
  auto second = Submit(Rows(2, 1, 2));
  ExpectRows(first, {1, 1}, 1);
  ExpectRows(second, {1, 1}, 2);
}

}  // namespace
}  // namespace aotiserve
