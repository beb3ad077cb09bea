#include "runtime/batching/batcher.h"

#include <functional>
#include <future>
#include <latch>
#include <random>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::Each;
using testing::HasSubstr;
using Forward = std::function<absl::StatusOr<Tensor>(const Tensor&)>;

class FakeExecutor final : public Executor {
 public:
  explicit FakeExecutor(Forward forward) : forward_(std::move(forward)) {}

  absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) override {
    staging_.resize(bytes);
    return staging_;
  }

  absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) override {
    const Tensor x = Tensor::CopyOf(inputs[0].dtype, inputs[0].shape, inputs[0].bytes);
    std::ranges::fill(staging_, std::byte{0xff});  // A model may write to its input.
    const absl::StatusOr<Tensor> y = forward_(x);
    if (!y.ok()) return y.status();
    return Outputs{*y};
  }

 private:
  Forward forward_;
  std::vector<std::byte> staging_;
};

class BatcherTest : public testing::Test, BatchObserver {
 protected:
  // Only a full batch runs, or what is left at a drain.
  static constexpr BatchLimits kFullOnly = {
      .batch_dim = 0, .max_batch_size = 4, .max_delay = absl::Hours(1)};

  void Start(BatchLimits limits, const Forward& forward, int instances = 1) {
    std::vector<std::unique_ptr<Executor>> executors(instances);
    for (auto& executor : executors) executor = std::make_unique<FakeExecutor>(forward);
    BatchObserver& observer = *this;
    batcher_ = std::make_unique<Batcher>(signature_, limits, std::move(executors), observer);
  }

  std::future<Result> Submit(ValidInputs inputs) {
    std::promise<Result> promise;
    std::future<Result> future = promise.get_future();
    batcher_->Submit({std::move(inputs), MonotonicNow(),
                      Completion([promise = std::move(promise)](Result result) mutable {
                        promise.set_value(std::move(result));
                      })});
    return future;
  }

  void Drain() { batcher_->Drain(); }

 private:
  void OnQueueDepth(int64_t /*requests*/) override {}
  void OnDequeued(absl::Duration /*waited*/) override {}
  void OnRun(int64_t /*rows*/, absl::Duration /*took*/) override {}

  const Signature signature_ = RowsSignature();
  std::unique_ptr<Batcher> batcher_;
};

void ExpectRows(std::future<Result>& reply, const Shape& shape, double value) {
  const Result result = reply.get();
  ASSERT_EQ(Outcome(result), "OK");
  EXPECT_EQ(result->at(0).shape, shape);
  EXPECT_THAT(Values(result->at(0)), Each(value));
}

TEST_F(BatcherTest, GivesEveryCallerItsOwnRows) {
  Start(
      {.batch_dim = 0, .max_batch_size = 16, .max_queue = 2000},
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
        shapes[i] = {std::uniform_int_distribution(1, 9)(random),
                     std::uniform_int_distribution(1, 3)(random)};
        replies.push_back(Submit(Rows(shapes[i][0], shapes[i][1], caller * 1000 + i)));
      }
      for (int i = 0; i < 500; ++i) ExpectRows(replies[i], shapes[i], caller * 1000 + i);
    });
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
  Drain();
  ExpectRows(first, {1, 1}, 1);
  ExpectRows(second, {1, 1}, 2);
}

TEST_F(BatcherTest, DrainsWhatItAcceptedAndRefusesTheRest) {
  Start(kFullOnly, [](const Tensor& x) { return x; });
  auto accepted = Submit(Rows(1, 1, 7));
  Drain();
  ExpectRows(accepted, {1, 1}, 7);
  EXPECT_THAT(Outcome(Submit(Rows(1)).get()), HasSubstr("UNAVAILABLE"));
}

TEST_F(BatcherTest, FailsOnlyTheRequestThatFailsAlone) {
  Start(kFullOnly, [](const Tensor& x) -> absl::StatusOr<Tensor> {
    if (std::ranges::count(Values(x), 2) > 0) return absl::InvalidArgumentError("no twos");
    return x;
  });
  std::array<std::future<Result>, 4> replies;
  for (int i = 0; i < 4; ++i) replies[i] = Submit(Rows(1, 1, i));
  for (const int i : {0, 1, 3}) ExpectRows(replies[i], {1, 1}, i);
  EXPECT_EQ(Outcome(replies[2].get()), "INVALID_ARGUMENT: no twos");
}

TEST_F(BatcherTest, NeverGuessesWhoseRowsAreWhose) {
  Start(kFullOnly, [](const Tensor& x) { return x.Rows(0, 1); });
  auto first = Submit(Rows(2, 1, 1));
  auto second = Submit(Rows(2, 1, 2));
  ExpectRows(first, {1, 1}, 1);
  ExpectRows(second, {1, 1}, 2);
}

}  // namespace
}  // namespace aotiserve
