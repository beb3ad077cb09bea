#include "runtime/base/alarm.h"

#include <atomic>
#include <latch>

#include <gmock/gmock.h>

#include "runtime/base/clock.h"

namespace aotiserve {
namespace {

TEST(Alarm, RingsAtTheEarliestOfItsTimesAndNoSooner) {
  std::latch rung(1);
  Alarm alarm([&] { rung.count_down(); });
  const absl::Time due = MonotonicNow() + absl::Milliseconds(2);
  alarm.RingBy(due + absl::Hours(1));
  alarm.RingBy(due);
  alarm.RingBy(due + absl::Hours(2));
  rung.wait();
  EXPECT_GE(MonotonicNow(), due);
}

TEST(Alarm, NeverRingsOnceItIsStopped) {
  std::atomic<int> rings = 0;
  Alarm stopped([&] { ++rings; });
  stopped.Stop();
  stopped.RingBy(absl::InfinitePast());
  std::latch rung(1);
  Alarm later([&] { rung.count_down(); });
  later.RingBy(MonotonicNow());
  rung.wait();
  EXPECT_EQ(rings, 0);
}

}  // namespace
}  // namespace aotiserve
