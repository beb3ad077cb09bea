#include "runtime/lifecycle/waiting_room.h"

#include <atomic>
#include <thread>

#include <gmock/gmock.h>

namespace aotiserve {
namespace {

using enum absl::StatusCode;
using testing::ElementsAre;
using testing::Pair;

TEST(WaitingRoom, ResumesEachOnceAndInOrder) {
  const auto room = std::make_shared<WaitingRoom>([] {});
  std::vector<std::pair<int, absl::StatusCode>> resumed;
  const auto add = [&](int number, const char* name, absl::Time deadline = absl::InfiniteFuture()) {
    return room->Add({name, 1}, deadline, [&, number](const absl::Status& status) {
      resumed.emplace_back(number, status.code());
    });
  };
  const auto leave_late = add(1, "a");
  add(2, "b");
  add(3, "a")();
  add(4, "a", MonotonicNow());
  add(5, "a");
  room->DropExpired();
  room->Release(room->First().value_or(ModelId()), absl::OkStatus());
  leave_late();
  room->Close();
  add(6, "a");
  EXPECT_THAT(resumed, ElementsAre(Pair(3, kCancelled), Pair(4, kDeadlineExceeded), Pair(1, kOk),
                                   Pair(5, kOk), Pair(2, kUnavailable), Pair(6, kUnavailable)));
}

TEST(WaitingRoom, LetsCallersLeaveDuringARelease) {
  const auto room = std::make_shared<WaitingRoom>([] {});
  std::atomic<int> resumed = 0;
  {
    const std::jthread loader([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) room->Release({"a", 1}, absl::OkStatus());
    });
    for (int i = 0; i < 2000; ++i) {
      room->Add({"a", 1}, absl::InfiniteFuture(), [&](const absl::Status&) { ++resumed; })();
    }
  }
  EXPECT_EQ(resumed, 2000);
}

}  // namespace
}  // namespace aotiserve
