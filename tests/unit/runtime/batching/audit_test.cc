#include "runtime/batching/audit.h"

#include "tests/unit/fake_executor.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

class AuditTest : public testing::Test {
 protected:
  // For a batch of one-row requests that each got `reply`.
  std::optional<Audit::Sample> Pick(int requests, absl::Duration took, double reply = 1) {
    Batch batch;
    BatchOutcome outcome = {.took = took};
    for (int i = 0; i < requests; ++i) {
      Request request = {Rows(1, 1, 1), {}, {}, {}, Completion([](const Result&) {})};
      batch.pieces.emplace_back(std::make_shared<Job>(0, std::move(request), signature_),
                                RowRange{.count = 1});
      outcome.results.emplace_back(Rows(1, 1, reply).tensors);
    }
    return audit_.Pick(batch, outcome);
  }

  Audit::Sample PickSoon(double reply = 1) {
    std::optional<Audit::Sample> sample;
    for (int batch = 0; batch < 11 && !sample; ++batch) sample = Pick(2, absl::Hours(1), reply);
    return sample.value();
  }

  bool Check(const Audit::Sample& sample, Executor* executor = nullptr) {
    return audit_.Check(sample, executor != nullptr ? *executor : identity_);
  }
  double CountOf(std::string_view result) {
    return Count(metrics_, "aotiserve_audits_total", result);
  }
  absl::Duration Spent() { return absl::Seconds(Count(metrics_, "aotiserve_audit_seconds_total")); }

 private:
  const Signature signature_ = RowsSignature(Dim::Role::kRows);
  ModelMetrics metrics_{"m", 1};
  FaultLog faults_{"m", /*stateful=*/false, metrics_};
  FakeExecutor identity_{[](const Tensor& x) { return x; }};
  Audit audit_{signature_, {metrics_, faults_}, {.share = 0.1, .typical_sizes = {0}}};
};

TEST_F(AuditTest, LeavesOutARequestThatRanAlone) {
  for (int batch = 0; batch < 20; ++batch) EXPECT_FALSE(Pick(1, absl::Hours(1)));
}

TEST_F(AuditTest, WaitsUntilBatchesHavePaidForACheck) {
  for (int batch = 0; batch < 8; ++batch) EXPECT_FALSE(Pick(2, absl::Hours(1)));
  const Audit::Sample sample = PickSoon();
  EXPECT_FALSE(Pick(2, absl::Hours(1)));  // One at a time.
  EXPECT_TRUE(Check(sample));
  EXPECT_GT(Spent(), absl::ZeroDuration());
}

TEST_F(AuditTest, TellsRoundingFromAWrongReply) {
  EXPECT_TRUE(Check(PickSoon(1.00001)));
  EXPECT_FALSE(Check(PickSoon(1.1)));
  EXPECT_EQ(CountOf("same"), 1);
  EXPECT_EQ(CountOf("different"), 1);
}

TEST_F(AuditTest, TakesAnIntegerThatOnlyTheSizeOfTheRunTipsForANearTie) {
  const auto integers = [](const Shape& shape, int64_t value) {
    return Tensor::Generate(DType::kInt64, shape, [=](size_t) { return value; });
  };
  FakeExecutor tipping([&](const Tensor& x) { return integers(x.shape, x.shape[0]); });
  Audit::Sample sample = PickSoon();
  sample.reply = {integers({1, 1}, 2)};
  EXPECT_TRUE(Check(sample, &tipping));
  sample.reply = {integers({1, 1}, 7)};  // Only another request's rows can have caused this.
  EXPECT_FALSE(Check(sample, &tipping));
}

}  // namespace
}  // namespace aotiserve
