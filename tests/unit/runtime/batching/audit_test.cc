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
      batch.pieces.emplace_back(std::make_shared<Job>(0, std::move(request), signature_, 1), 1);
      outcome.results.emplace_back(Rows(1, 1, reply).tensors);
    }
    return audit_.Pick(batch, outcome);
  }

  bool Check(const Audit::Sample& sample) { return audit_.Check(sample, identity_); }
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

TEST_F(AuditTest, LeavesOutARequestThatRanAlone) { EXPECT_FALSE(Pick(1, absl::Hours(1))); }

TEST_F(AuditTest, WaitsUntilBatchesHavePaidForTheLastCheck) {
  const auto sample = Pick(2, absl::Hours(1));
  ASSERT_TRUE(sample);
  EXPECT_FALSE(Pick(2, absl::Hours(1)));  // One at a time.
  EXPECT_TRUE(Check(*sample));
  EXPECT_FALSE(Pick(2, Spent() * 8));
  EXPECT_TRUE(Pick(2, Spent() * 2));
}

TEST_F(AuditTest, TellsRoundingFromAWrongReply) {
  EXPECT_TRUE(Check(Pick(2, absl::Hours(1), 1.00001).value()));
  EXPECT_FALSE(Check(Pick(2, absl::Hours(1), 1.1).value()));
  EXPECT_EQ(CountOf("same"), 1);
  EXPECT_EQ(CountOf("different"), 1);
}

}  // namespace
}  // namespace aotiserve
