#include "runtime/batching/run_batch.h"

#include <random>

#include "tests/unit/fake_executor.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::StartsWith;

using enum Failure::Kind;

const Failure kIndexCrash = {kCrashed, "no such row", Interval{0, 99}};
const FailureOr<> kFine;

Signature IdsSignature() {
  Signature signature = RowsSignature(Dim::Role::kRows);
  TensorSpec ids = signature.inputs[0];
  ids.dtype = DType::kInt64;
  signature.inputs = {"input", {ids}};
  return signature;
}

ValidInputs Ids(int64_t value, int64_t rows = 1) {
  const auto element = [&](size_t) { return static_cast<double>(value); };
  return {{Tensor::Generate(DType::kInt64, {rows, 1}, element)}, {rows, 1}};
}

class RunBatchTest : public testing::Test {
 protected:
  // Runs one request for each id through the identity, which fails as `failure` says. As the
  // scheduler does, it runs those that come back again, each alone.
  BatchOutcome Run(const std::vector<int64_t>& ids,
                   const std::function<FailureOr<>(const Tensor&)>& failure, int64_t rows = 1) {
    sizes.clear();
    exclusive.clear();
    failures = 0;
    Batch batch;
    for (const int64_t id : ids) {
      Request request = {.inputs = Ids(id, rows), .done = Completion([](const Result&) {})};
      batch.pieces.emplace_back(std::make_shared<Job>(0, std::move(request), signature_),
                                RowRange{.count = rows});
    }
    FakeExecutor executor([&](const Tensor& x) -> FailureOr<Tensor> {
      sizes.push_back(x.shape[0]);
      exclusive.push_back(executor.exclusive);
      const FailureOr<> ran = failure(x);
      if (ran.ok()) return x;
      ++failures;
      for (const size_t i : leavers) batch.pieces[i].job()->abandoned = true;
      return ran.failure();
    });
    BatchOutcome outcome = RunBatch(executor, {metrics_, faults_, stateful}, batch);
    for (const Crash& crash : outcome.crashes) {
      if (crash.proven) continue;
      Piece& piece = batch.pieces[crash.piece];
      piece.Undo();
      piece.job()->is_retry = true;
      const Batch alone = {.pieces = {Piece(piece.job(), {.count = rows})}};
      outcome.results[crash.piece] = RunBatch(executor, {metrics_, faults_}, alone).results[0];
    }
    EXPECT_FALSE(executor.exclusive);
    return outcome;
  }

  static auto From100(const Failure& failure) {
    return [=](const Tensor& x) { return FindOutside(x, {0, 99}) ? failure : kFine; };
  }

  bool stateful = false;
  std::vector<size_t> leavers;  // Their callers leave during the first failure.
  std::vector<int64_t> sizes;   // Of each run.
  std::vector<bool> exclusive;
  int failures = 0;

 private:
  const Signature signature_ = IdsSignature();
  ModelMetrics metrics_{"m", 1};
  FaultLog faults_{"m", /*stateful=*/false, metrics_};
};

TEST_F(RunBatchTest, BlamesExactlyTheOffendersAndSpendsOneRestartOnEachAndOneMore) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<int64_t> ids(std::uniform_int_distribution(2, 64)(random));
    for (int64_t& id : ids) id = std::uniform_int_distribution(0, 105)(random);
    const Failure failure = {round % 3 == 0 ? kModelError : kCrashed, "no",
                             round % 2 == 0 ? Interval{0, 99} : kEveryInteger};
    const BatchOutcome outcome = Run(ids, From100(failure));
    int offenders = 0;
    for (size_t i = 0; i < ids.size(); ++i) {
      offenders += static_cast<int>(ids[i] >= 100);
      ASSERT_THAT(Outcome(outcome.results[i]), StartsWith(ids[i] < 100 ? "OK" : "INVALID_ARG"));
      if (ids[i] >= 100) continue;
      EXPECT_THAT(Values(outcome.results[i]->at(0)), ElementsAre(ids[i]));
    }
    EXPECT_EQ(outcome.took.has_value(), offenders == 0);
    if (failure.kind != kCrashed) continue;
    EXPECT_LE(failures, offenders + 1);
  }
}

TEST_F(RunBatchTest, HalvesAfterAnException) {
  Run({1, 2, 3, 4, 5, 6, 7, 100}, From100({kModelError, "no"}));
  EXPECT_THAT(sizes, ElementsAre(8, 4, 4, 2, 2, 1, 1));
}

TEST_F(RunBatchTest, RunsNothingAgainForACallerWhoHasLeft) {
  leavers = {0, 3};
  const BatchOutcome outcome = Run({100, 2, 3, 100}, From100({kModelError, "no"}));
  EXPECT_THAT(sizes, ElementsAre(4, 1, 1));
  EXPECT_THAT(Outcome(outcome.results[0]), StartsWith("CANCELLED"));
  leavers = {0};
  Run({100}, From100({kWorkerLost, "killed"}), /*rows=*/8);
  EXPECT_THAT(sizes, ElementsAre(8));
}

TEST_F(RunBatchTest, KeepsTheOthersMergedWhenAnErrorNamesItsBound) {
  Run({1, 100, 3, 4, 5, 6, 7, 8}, From100(kIndexCrash));
  EXPECT_THAT(sizes, ElementsAre(8, 7, 1));
  EXPECT_THAT(exclusive, ElementsAre(false, true, true));
}

TEST_F(RunBatchTest, TrustsARunOverASuspectValue) {
  const BatchOutcome outcome = Run({-1, 7, 8}, [](const Tensor& x) {
    return std::ranges::count(Values(x), 7) > 0 ? kIndexCrash : kFine;
  });
  EXPECT_TRUE(outcome.results[0].ok() && !outcome.results[1].ok() && outcome.results[2].ok());
}

TEST_F(RunBatchTest, BlamesNobodyForADeathFromOutside) {
  const auto once = [&](const Tensor&) {
    return sizes.size() == 1 ? Failure{kWorkerLost, "killed"} : kFine;
  };
  EXPECT_EQ(Outcome(Run({1}, once).results[0]), "OK");
  stateful = true;
  EXPECT_THAT(Outcome(Run({1}, once).results[0]), StartsWith("UNAVAILABLE"));
  EXPECT_THAT(sizes, ElementsAre(1));
}

TEST_F(RunBatchTest, BlamesNobodyForANeighboursUseOfMemory) {
  const auto once = [&](const Tensor&) {
    return sizes.size() == 1 ? Failure{kOutOfMemory, "full"} : kFine;
  };
  EXPECT_EQ(Outcome(Run({1}, once).results[0]), "OK");
}

TEST_F(RunBatchTest, SpendsFourRestartsOnARequestThatGetsItsWorkerKilled) {
  std::vector<int64_t> ids(64, 1);
  ids[40] = 100;
  const BatchOutcome outcome = Run(ids, From100(Failure{kWorkerLost, "killed"}));
  EXPECT_THAT(Outcome(outcome.results[40]), StartsWith("RESOURCE_EXHAUSTED"));
  EXPECT_EQ(std::ranges::count_if(outcome.results, &Result::ok), 63);
  EXPECT_EQ(failures, 4);
}

TEST_F(RunBatchTest, HalvesALoneRequestThatRunsOutOfMemory) {
  const auto two_rows = [](const Tensor& x) {
    return x.shape[0] > 2 ? Failure{kOutOfMemory, "full"} : kFine;
  };
  const Result result = Run({9}, two_rows, /*rows=*/7).results[0];
  EXPECT_EQ(Values(result->at(0)), std::vector<double>(7, 9));
}

TEST_F(RunBatchTest, RunsNothingMoreWhenNoWorkerCanStart) {
  const BatchOutcome outcome = Run({1, 100}, From100({kCannotRestart, "down"}));
  EXPECT_FALSE(outcome.device_lost);
  for (const Result& result : outcome.results) EXPECT_EQ(Outcome(result), "UNAVAILABLE: down");
  EXPECT_THAT(sizes, ElementsAre(2));
}

TEST(Gather, TurnsEveryTrueByteIntoOne) {
  const Signature signature = {
      .inputs = {"input", {{.name = "flags", .dtype = DType::kBool, .shape = {Formula(3)}}}}};
  const std::array<uint8_t, 3> sent = {0, 1, 255};
  const ValidInputs request = {{{DType::kBool, {3}, std::as_bytes(std::span(sent))}}};
  std::array<uint8_t, 3> staged{};
  Gather(signature, std::array{&request}, LayOut(signature, {}),
         std::as_writable_bytes(std::span(staged)));
  EXPECT_THAT(staged, ElementsAre(0, 1, 1));
}

TEST_F(RunBatchTest, RunsNothingMoreOnALostDevice) {
  const BatchOutcome outcome = Run({1, 100}, From100({kDeviceLost, "lost"}));
  EXPECT_TRUE(outcome.device_lost);
  for (const Result& result : outcome.results) EXPECT_EQ(Outcome(result), "INTERNAL: lost");
  EXPECT_THAT(sizes, ElementsAre(2));
}

}  // namespace
}  // namespace aotiserve
