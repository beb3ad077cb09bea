#include "server/api/account.h"

#include <random>

#include "tests/unit/server/api/queued_tasks.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kMb = 1'000'000;

// Requests may take 100 MB, and replies 200.
class AccountTest : public testing::Test {
 protected:
  struct Held {
    std::shared_ptr<Account::Call> call;
    std::optional<Account::Charge> charge;
    absl::Status status;
  };

  // The calls are numbered from 0.
  Held& Open(CallerId caller) {
    const auto on_drop = [this, number = calls.size()](const auto&) { dropped_.push_back(number); };
    return calls.emplace_back(account->Open(caller, on_drop));
  }

  Held& Request(CallerId caller, int64_t megabytes) {
    Held& held = Open(caller);
    held.status = held.charge.emplace(held.call, Account::kRequestBytes).Resize(megabytes * kMb);
    return held;
  }

  // It has a charge once there is room.
  Held& Reply(CallerId caller, int64_t megabytes) {
    Held& held = Open(caller);
    if (std::optional<Account::Charge> room = held.call->ReserveReply(megabytes * kMb)) {
      held.charge.emplace(*std::move(room));
    } else {
      last_wait = held.call->WaitForReplyRoom(megabytes * kMb, [&held](auto later) {
        held.status = later.status();
        if (later.ok()) held.charge.emplace(*std::move(later));
      });
    }
    return held;
  }

  std::vector<size_t> Dropped() {
    tasks.RunAll();
    return dropped_;
  }

  QueuedTasks tasks;
  const std::shared_ptr<Account> account = std::make_shared<Account>(
      Limits{.max_output_size = 100 * kMb, .max_queue_bytes = 100 * kMb}, tasks.dispatch());
  std::deque<Held> calls;
  uint64_t last_wait = 0;

 private:
  std::vector<size_t> dropped_;
};

TEST_F(AccountTest, LetsALoneCallerUseAWholeLimitAndNoMore) {
  EXPECT_EQ(Outcome(Request(1, 60).status), "OK");
  EXPECT_EQ(Outcome(Request(1, 40).status), "OK");
  EXPECT_THAT(Outcome(Request(1, 1).status), HasSubstr("max_queue_bytes of 100000000"));
  EXPECT_THAT(Dropped(), IsEmpty());
}

TEST_F(AccountTest, TakesTheNewestCallsOfTheLargestCallerUntilSharesAreEven) {
  for (int i = 0; i < 10; ++i) Request(1, 10);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(Outcome(Request(2, 10).status), "OK");
  EXPECT_FALSE(Request(2, 10).status.ok());
  EXPECT_THAT(Dropped(), ElementsAre(9, 8, 7, 6, 5));
}

TEST_F(AccountTest, DropsAStalledCallFirstHoweverLittleItsCallerHolds) {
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

TEST_F(AccountTest, TakesACallersOnlyCallForASmallRequestAndNotForALargeOne) {
  Request(1, 60);
  Request(2, 40);
  EXPECT_FALSE(Request(3, 30).status.ok());
  EXPECT_THAT(Dropped(), IsEmpty());
  EXPECT_TRUE(Account::Charge(Open(3).call, Account::kRequestBytes).Resize(5000).ok());
  EXPECT_THAT(Dropped(), ElementsAre(0));
}

TEST_F(AccountTest, SavesUpRoomForALargeReplyWhileOthersKeepAsking) {
  for (int i = 0; i < 12; ++i) Reply(i % 3, 10);
  const Held& large = Reply(7, 100);
  for (int i = 0; i < 3; ++i) {
    calls[i].charge.reset();
    Reply(i, 10);
  }
  tasks.RunAll();
  EXPECT_TRUE(large.charge);
}

TEST_F(AccountTest, DropsNobodyForWhatCouldNeverFit) {
  Request(1, 10).call->SetStalled(true);
  EXPECT_FALSE(Request(2, 101).status.ok());
  EXPECT_THAT(Dropped(), IsEmpty());
}

TEST_F(AccountTest, MakesACallerWaitForItsOwnRepliesAndLeavesRoomForOthers) {
  Held& first = Reply(1, 50);
  EXPECT_TRUE(Reply(1, 50).charge);
  const Held& third = Reply(1, 50);
  const Held& fourth = Reply(1, 1);
  EXPECT_TRUE(Reply(2, 1).charge);
  first.call->SetStalled(true);
  EXPECT_THAT(Dropped(), IsEmpty());
  EXPECT_FALSE(third.charge || fourth.charge);

  calls.back().charge.reset();
  first.charge.reset();
  tasks.RunAll();
  EXPECT_TRUE(third.charge);
  calls[1].charge.reset();
  tasks.RunAll();
  EXPECT_TRUE(fourth.charge);
}

TEST_F(AccountTest, DropsAnUnreadReplyWhoseRoomAnotherCallerWaitsFor) {
  const Held& unread = Reply(1, 100);
  Reply(2, 100);
  const Held& waiting = Reply(3, 10);
  EXPECT_THAT(Dropped(), IsEmpty());
  unread.call->SetStalled(true);
  EXPECT_THAT(Dropped(), ElementsAre(0));
  EXPECT_TRUE(waiting.charge);
}

TEST_F(AccountTest, KeepsHalfOfTheRoomFromCallersWhoLeaveRepliesUnread) {
  for (CallerId caller = 1; caller <= 4; ++caller) Reply(caller, 50);
  for (CallerId caller = 1; caller <= 4; ++caller) Reply(caller, 50);
  for (int i = 0; i < 4; ++i) calls[i].call->SetStalled(true);
  EXPECT_THAT(Dropped(), ElementsAre(0, 1, 2, 3));
  EXPECT_TRUE(Reply(5, 100).charge);
}

TEST_F(AccountTest, EndsAWaitOnceAndLetsTheNextOneThrough) {
  Reply(1, 60);
  const Held& large = Reply(1, 60);
  const uint64_t wait = last_wait;
  const Held& small = Reply(1, 1);
  large.call->StopWaiting(wait);
  large.call->StopWaiting(wait);
  tasks.RunAll();
  EXPECT_EQ(Outcome(large.status), "CANCELLED: its caller has left");
  EXPECT_TRUE(small.charge);
}

TEST_F(AccountTest, StaysWithinItsLimitsAndGivesEverythingBack) {
  std::mt19937 random(1);
  const auto below = [&](size_t end) { return static_cast<int64_t>(random() % end); };
  for (int step = 0; step < 3000; ++step) {
    below(2) == 0 ? Request(below(5), below(30)) : Reply(below(5), below(100));
    Held& other = calls[calls.size() - 1 - below(std::min<size_t>(calls.size(), 30))];
    if (below(3) == 0) other.call->SetStalled(below(2) == 0);
    if (below(2) == 0) other.charge.reset();
    if (other.charge) other.charge->Resize(below(40) * kMb).IgnoreError();
    tasks.RunAll();
    const Account::Totals totals = account->totals();
    for (size_t i = 0; i < totals.held.size(); ++i) {
      ASSERT_TRUE(totals.held[i] >= 0 && totals.held[i] <= totals.limits[i]);
    }
  }
  while (std::ranges::any_of(calls, [](const Held& held) { return held.charge.has_value(); })) {
    for (Held& held : calls) held.charge.reset();
    tasks.RunAll();
  }
  EXPECT_EQ(account->totals().held, Account::Amounts{});
  EXPECT_EQ(account->totals().waiting, 0);
  EXPECT_GT(Dropped().size(), 50);
}

}  // namespace
}  // namespace aotiserve
