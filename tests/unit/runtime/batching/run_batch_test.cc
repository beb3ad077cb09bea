#include "runtime/batching/run_batch.h"

#include <random>

#include "runtime/batching/clue.h"
#include "tests/unit/runtime/batching/fake_executor.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kIndexError = "index out of bounds: 0 <= tmp4 < 100L";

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
  // Runs one request for each id through the identity, which fails as `failure` says.
  BatchOutcome Run(const std::vector<int64_t>& ids,
                   const std::function<absl::Status(const Tensor&)>& failure, int64_t rows = 1) {
    sizes.clear();
    failures = 0;
    Batch batch;
    for (const int64_t id : ids) {
      Request request = {.inputs = Ids(id, rows), .done = Completion([](const Result&) {})};
      batch.pieces.emplace_back(std::make_shared<Job>(0, std::move(request), rows), rows, 0);
    }
    FakeExecutor executor([&](const Tensor& x) -> absl::StatusOr<Tensor> {
      sizes.push_back(x.shape[0]);
      absl::Status status = failure(x);
      if (status.ok()) return x;
      ++failures;
      return status;
    });
    return RunBatch(executor, {signature_, observer_, faults_, stateful}, batch);
  }

  static auto From100(const absl::Status& failure) {
    return [=](const Tensor& x) { return FindOutside(x, {0, 99}) ? failure : absl::OkStatus(); };
  }

  bool stateful = false;
  std::vector<int64_t> sizes;
  int failures = 0;

 private:
  const Signature signature_ = IdsSignature();
  BatchObserver observer_;
  FaultObserver faults_;
};

TEST_F(RunBatchTest, BlamesExactlyTheOffendersAndSpendsOneRestartOnEachAndOneMore) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<int64_t> ids(std::uniform_int_distribution(2, 64)(random));
    for (int64_t& id : ids) id = std::uniform_int_distribution(0, 105)(random);
    const absl::StatusCode code =
        round % 3 == 0 ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kAborted;
    const BatchOutcome outcome = Run(ids, From100({code, round % 2 == 0 ? kIndexError : "no"}));
    int offenders = 0;
    for (size_t i = 0; i < ids.size(); ++i) {
      offenders += static_cast<int>(ids[i] >= 100);
      ASSERT_THAT(Outcome(outcome.results[i]), StartsWith(ids[i] < 100 ? "OK" : "INVALID_ARG"));
      if (ids[i] >= 100) continue;
      EXPECT_THAT(Values(outcome.results[i]->at(0)), ElementsAre(ids[i]));
    }
    EXPECT_EQ(outcome.took.has_value(), offenders == 0);
    if (code != absl::StatusCode::kAborted) continue;
    EXPECT_LE(failures, offenders + 1);
  }
}

TEST_F(RunBatchTest, HalvesAfterAnException) {
  Run({1, 2, 3, 4, 5, 6, 7, 100}, From100(absl::InvalidArgumentError("no")));
  EXPECT_THAT(sizes, ElementsAre(8, 4, 4, 2, 2, 1, 1));
}

TEST_F(RunBatchTest, KeepsTheOthersMergedWhenAnErrorNamesItsBound) {
  Run({1, 100, 3, 4, 5, 6, 7, 8}, From100(absl::AbortedError(kIndexError)));
  EXPECT_THAT(sizes, ElementsAre(8, 7, 1));
}

TEST_F(RunBatchTest, TrustsARunOverAClue) {
  const BatchOutcome outcome = Run({-1, 7, 8}, [](const Tensor& x) {
    return std::ranges::count(Values(x), 7) > 0 ? absl::AbortedError(kIndexError)
                                                : absl::OkStatus();
  });
  EXPECT_TRUE(outcome.results[0].ok() && !outcome.results[1].ok() && outcome.results[2].ok());
}

TEST_F(RunBatchTest, BlamesNobodyForADeathFromOutside) {
  const auto once = [&](const Tensor&) {
    return sizes.size() == 1 ? absl::CancelledError("killed") : absl::OkStatus();
  };
  EXPECT_EQ(Outcome(Run({1}, once).results[0]), "OK");
  stateful = true;
  EXPECT_THAT(Outcome(Run({1}, once).results[0]), StartsWith("UNAVAILABLE"));
  EXPECT_THAT(sizes, ElementsAre(1));
}

TEST_F(RunBatchTest, BlamesNobodyForANeighboursUseOfMemory) {
  const auto once = [&](const Tensor&) {
    return sizes.size() == 1 ? absl::ResourceExhaustedError("full") : absl::OkStatus();
  };
  EXPECT_EQ(Outcome(Run({1}, once).results[0]), "OK");
}

TEST_F(RunBatchTest, SpendsFourRestartsOnARequestThatGetsItsWorkerKilled) {
  std::vector<int64_t> ids(64, 1);
  ids[40] = 100;
  const BatchOutcome outcome = Run(ids, From100(absl::CancelledError("killed")));
  EXPECT_THAT(Outcome(outcome.results[40]), StartsWith("RESOURCE_EXHAUSTED"));
  EXPECT_EQ(std::ranges::count_if(outcome.results, &Result::ok), 63);
  EXPECT_EQ(failures, 4);
}

TEST_F(RunBatchTest, HalvesALoneRequestThatRunsOutOfMemory) {
  const auto two_rows = [](const Tensor& x) {
    return x.shape[0] > 2 ? absl::ResourceExhaustedError("full") : absl::OkStatus();
  };
  const Result result = Run({9}, two_rows, /*rows=*/7).results[0];
  EXPECT_EQ(Values(result->at(0)), std::vector<double>(7, 9));
}

TEST_F(RunBatchTest, RunsNothingMoreOnALostDevice) {
  const BatchOutcome outcome = Run({1, 100}, From100(absl::InternalError("lost")));
  EXPECT_TRUE(outcome.device_lost);
  for (const Result& result : outcome.results) EXPECT_EQ(Outcome(result), "INTERNAL: lost");
  EXPECT_THAT(sizes, ElementsAre(2));
}

TEST(Clue, ReadsOnlyAConstantBound) {
  const auto from = [](std::string_view text) { return Clue::From(absl::AbortedError(text)); };
  EXPECT_THAT(from("`index out of bounds: 0 <= tl.broadcast_to(tmp4, [XBLOCK]) < 100` failed.")
                  ->SuggestRange(IdsSignature(), Ids(100)),
              HasSubstr(R"({"x": {range: [0, 99]}})"));
  EXPECT_FALSE(from(kIndexError)->PointsTo(Ids(99)));
  EXPECT_FALSE(from("index out of bounds: 0 <= tmp4 < ks0"));
  EXPECT_FALSE(from("index out of bounds: 0 <= tmp4 < 4L*ks0"));
}

}  // namespace
}  // namespace aotiserve
