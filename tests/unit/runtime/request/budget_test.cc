#include "runtime/request/budget.h"

#include <random>

#include "tests/unit/queued_tasks.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kMb = 1'000'000;

// Decoded requests may take 100 MB, and all bytes together 200.
class BudgetTest : public testing::Test {
 protected:
  struct Held {
    std::shared_ptr<Budget::Call> call;
    std::optional<Budget::Charge> charge;
    std::optional<Budget::Results> results;
    absl::Status status;
  };

  // The calls are numbered from 0.
  Held& Open(CallerId caller) {
    const auto on_drop = [this, number = calls.size()](const auto&) { dropped_.push_back(number); };
    return calls.emplace_back(budget->Open({caller, 0, connection}, on_drop));
  }

  Held& Request(CallerId caller, int64_t megabytes, Budget::Limit limit = Budget::kRequestBytes) {
    Held& held = Open(caller);
    held.status = held.charge.emplace(held.call, limit).Resize(megabytes * kMb);
    return held;
  }

  absl::Status Upload(CallerId caller, int64_t megabytes) {
    return Request(caller, megabytes, Budget::kTransferBytes).status;
  }

  bool Reserve(CallerId caller, int64_t megabytes) {
    Held& held = Open(caller);
    return held.results.emplace(held.call).Reserve(megabytes * kMb);
  }

  std::vector<size_t> Dropped() {
    tasks.RunAll();
    return dropped_;
  }

  QueuedTasks tasks;
  const std::shared_ptr<Budget> budget = std::make_shared<Budget>(
      Limits{.max_queue_bytes = 100 * kMb, .max_memory = 200 * kMb}, tasks.dispatch());
  std::deque<Held> calls;
  uint64_t connection = 0;  // Of the next calls.

 private:
  std::vector<size_t> dropped_;
};

TEST_F(BudgetTest, LetsALoneCallerUseAWholeLimitAndNoMore) {
  EXPECT_EQ(Outcome(Request(1, 60).status), "OK");
  EXPECT_EQ(Outcome(Request(1, 40).status), "OK");
  EXPECT_THAT(Outcome(Request(1, 1).status), HasSubstr("max_queue_bytes of 100000000"));
  EXPECT_THAT(Dropped(), IsEmpty());
}

TEST_F(BudgetTest, TakesTheNewestCallsOfTheLargestCallerUntilSharesAreEven) {
  for (int i = 0; i < 10; ++i) Request(1, 10);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(Outcome(Request(2, 10).status), "OK");
  EXPECT_FALSE(Request(2, 10).status.ok());
  EXPECT_THAT(Dropped(), ElementsAre(9, 8, 7, 6, 5));
}

TEST_F(BudgetTest, DropsAStalledCallFirstHoweverLittleItsCallerHolds) {
  Request(1, 60);
  Request(2, 20).call->SetStalled(true);
  Held& recovered = Request(3, 20);
  recovered.call->SetStalled(true);
  recovered.call->SetStalled(false);
  EXPECT_THAT(Dropped(), IsEmpty());
  EXPECT_EQ(Outcome(Request(1, 20).status), "OK");
  EXPECT_FALSE(Request(1, 20).status.ok());
  EXPECT_THAT(Dropped(), ElementsAre(1));
}

TEST_F(BudgetTest, TakesACallersOnlyCallForASmallRequestAndNotForALargeOne) {
  Request(1, 60);
  Request(2, 40);
  EXPECT_FALSE(Request(3, 30).status.ok());
  EXPECT_THAT(Dropped(), IsEmpty());
  EXPECT_TRUE(Budget::Charge(Open(3).call, Budget::kRequestBytes).Resize(5000).ok());
  EXPECT_THAT(Dropped(), ElementsAre(0));
}

TEST_F(BudgetTest, SharesAmongTheConnectionsOfOneCallerByTheSameRule) {
  for (int i = 0; i < 10; ++i) Request(1, 10);
  connection = 2;
  EXPECT_EQ(Outcome(Request(1, 20).status), "OK");
  EXPECT_THAT(Dropped(), ElementsAre(9, 8));
}

TEST_F(BudgetTest, DropsOneLargeCallAndNotManySmallOnes) {
  Request(1, 90);
  for (int i = 0; i < 10; ++i) Request(1, 1);
  EXPECT_EQ(Outcome(Request(2, 20).status), "OK");
  EXPECT_THAT(Dropped(), ElementsAre(0));
}

TEST_F(BudgetTest, CountsARequestOnceAndJudgesItAgainOnlyForANewCaller) {
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(Upload(1, 10).ok());
  Budget::Charge decoded(calls[0].call, Budget::kRequestBytes);
  EXPECT_TRUE(Reserve(3, 30));
  EXPECT_EQ(Outcome(decoded.Resize(10 * kMb)), "OK");
  EXPECT_EQ(budget->totals().held[Budget::kMemory], 130 * kMb);
  EXPECT_EQ(Outcome(Upload(2, 10)), "OK");
  calls.back().call->SetCaller({1});
  EXPECT_FALSE(Budget::Charge(calls.back().call, Budget::kRequestBytes).Resize(10 * kMb).ok());
}

TEST_F(BudgetTest, LetsASmallResultAndAHalfDonePipelinePassTheirCallersLargeResults) {
  EXPECT_TRUE(Reserve(1, 60) && Reserve(1, 60));
  EXPECT_FALSE(Reserve(1, 1));
  EXPECT_TRUE(Reserve(1, 0));
  EXPECT_TRUE(calls[1].results.value().Reserve(70 * kMb));
}

TEST_F(BudgetTest, DropsNobodyForWhatCouldNeverFit) {
  Request(1, 10).call->SetStalled(true);
  EXPECT_FALSE(Request(2, 101).status.ok());
  EXPECT_THAT(Dropped(), IsEmpty());
}

TEST_F(BudgetTest, LetsNoCallersUploadsTakeMoreThanTheyLeaveFree) {
  for (int i = 0; i < 10; ++i) EXPECT_EQ(Outcome(Upload(1, 10)), "OK");
  EXPECT_THAT(Outcome(Upload(1, 10)), HasSubstr("max_memory of 200000000; retry later"));
  EXPECT_TRUE(Budget::Charge(Open(1).call, Budget::kTransferBytes).Resize(5000).ok());
  EXPECT_EQ(Outcome(Upload(2, 50)), "OK");
  EXPECT_THAT(Dropped(), IsEmpty());
  calls.back().charge.reset();
  calls[0].call->SetStalled(true);
  EXPECT_EQ(Outcome(Upload(1, 10)), "OK");
  EXPECT_THAT(Dropped(), ElementsAre(0));
}

TEST_F(BudgetTest, SaysThatNoRetryHelpsWhatIsOverHalfOfTheMemory) {
  EXPECT_TRUE(IsTooLarge(Upload(1, 101)));
  EXPECT_TRUE(IsTooLarge(Budget::Results(Open(1).call).CheckSize(101 * kMb)));
}

TEST_F(BudgetTest, MakesACallerWaitForItsOwnResultsAndLeavesRoomForOthers) {
  EXPECT_TRUE(Reserve(1, 50) && Reserve(1, 50));
  EXPECT_FALSE(Reserve(1, 50));
  EXPECT_EQ(budget->totals().waiting, 1);
  EXPECT_TRUE(Reserve(2, 1));
  calls[1].results.reset();
  EXPECT_TRUE(calls[2].results.value().Reserve(50 * kMb));
  EXPECT_EQ(budget->totals().waiting, 0);
  EXPECT_THAT(Dropped(), IsEmpty());
}

TEST_F(BudgetTest, DropsAnUnreadReplyForAnyRequestThatWaitsItsOwnCallersToo) {
  EXPECT_TRUE(Reserve(1, 90));
  EXPECT_FALSE(Reserve(1, 90));
  calls[0].call->SetStalled(true);
  EXPECT_TRUE(calls[1].results.value().Reserve(90 * kMb));
  EXPECT_THAT(Dropped(), ElementsAre(0));
}

TEST_F(BudgetTest, GivesTheRoomOfAnUnreadReplyToAConnectionThatReads) {
  EXPECT_TRUE(Reserve(1, 90));
  Request(1, 1);  // The requests that wait hold their inputs.
  calls[0].call->SetStalled(true);
  EXPECT_FALSE(Reserve(1, 90));
  EXPECT_THAT(Dropped(), ElementsAre(0));
  connection = 2;
  EXPECT_TRUE(Reserve(1, 90));
}

TEST_F(BudgetTest, LetsOnlyTheOldestRequestGoOnWhileResultsFillTheMemory) {
  EXPECT_TRUE(Reserve(1, 0) && Reserve(2, 0));
  for (Held& held : calls) held.results.value().Add(150 * kMb);
  EXPECT_FALSE(calls[1].results.value().Reserve(0));
  EXPECT_TRUE(calls[0].results.value().Reserve(kMb));
  EXPECT_TRUE(Budget::Charge(Open(3).call, Budget::kTransferBytes).Resize(5000).ok());
  EXPECT_THAT(Dropped(), IsEmpty());
}

TEST_F(BudgetTest, MovesWhatACallHoldsToTheCallerThatItTurnsOutToBe) {
  for (int i = 0; i < 10; ++i) Request(1, 10).call->SetCaller({2});
  EXPECT_FALSE(Request(2, 10).status.ok());
  EXPECT_EQ(Outcome(Request(1, 10).status), "OK");
  EXPECT_THAT(Dropped(), ElementsAre(9));
}

TEST_F(BudgetTest, FollowsTheFreeMemoryUnlessItIsSetOrInUse) {
  const auto limit = [](const Budget& one) { return one.totals().limits[Budget::kMemory]; };
  budget->FitInto(900 * kMb);
  EXPECT_EQ(limit(*budget), 200 * kMb);
  const auto unset = std::make_shared<Budget>(Limits(), tasks.dispatch());
  unset->FitInto(900 * kMb);
  EXPECT_EQ(limit(*unset), 600 * kMb);
  Budget::Charge upload(unset->Open({}, nullptr), Budget::kTransferBytes);
  EXPECT_TRUE(upload.Resize(100 * kMb).ok());
  unset->FitInto(300 * kMb);
  EXPECT_EQ(limit(*unset), 600 * kMb);
}

TEST_F(BudgetTest, StaysWithinItsLimitsAndGivesEverythingBack) {
  std::mt19937 random(1);
  const auto below = [&](size_t end) { return static_cast<int64_t>(random() % end); };
  Reserve(0, 0);  // It stays the oldest, so that no other may pass a limit.
  for (int step = 0; step < 3000; ++step) {
    if (below(2) == 0) {
      Request(below(5), 1 + below(30),
              below(2) == 0 ? Budget::kRequestBytes : Budget::kTransferBytes);
    } else {
      Reserve(below(5), below(100));
    }
    Held& other = calls[calls.size() - 1 - below(std::min<size_t>(calls.size() - 1, 30))];
    if (below(3) == 0) other.call->SetStalled(below(2) == 0);
    if (below(2) == 0) other.charge.reset();
    if (below(2) == 0) other.results.reset();
    if (other.charge) other.charge->Resize(below(40) * kMb).IgnoreError();
    tasks.RunAll();
    const Budget::Totals totals = budget->totals();
    for (size_t i = 0; i < totals.held.size(); ++i) {
      ASSERT_TRUE(totals.held[i] >= 0 && totals.held[i] <= totals.limits[i]);
    }
  }
  calls.clear();
  EXPECT_EQ(budget->totals().held, Budget::Amounts{});
  EXPECT_EQ(budget->totals().waiting, 0);
  EXPECT_GT(Dropped().size(), 10);
}

}  // namespace
}  // namespace aotiserve
