#include "runtime/lifecycle/side_by_side.h"

#include <atomic>
#include <barrier>
#include <thread>

#include <gmock/gmock.h>

namespace aotiserve {
namespace {

const std::vector<ModelConfig> kModels(12);

auto Free(int64_t gibibytes) {
  return [=] { return MemoryUse{0, gibibytes << 30}; };
}

// Each load waits until `together` have started, and so this hangs if fewer run at once.
int MostAtOnce(int threads, int64_t free_gibibytes, int together) {
  std::barrier meet(together);
  std::atomic<int> running = 0;
  std::array<int, 12> seen{};
  const auto load = [&](size_t i) {
    seen[i] = ++running;
    meet.arrive_and_wait();
    for (int turn = 0; turn < 100; ++turn) std::this_thread::yield();
    --running;
    return true;
  };
  LoadSideBySide(kModels, threads, load, Free(free_gibibytes));
  EXPECT_THAT(seen, testing::Each(testing::Gt(0)));
  return std::ranges::max(seen);
}

TEST(LoadSideBySide, UsesTheThreadsThatTheMemoryAllowsAndAlwaysOne) {
  EXPECT_EQ(MostAtOnce(/*threads=*/3, /*free_gibibytes=*/100, /*together=*/3), 3);
  EXPECT_EQ(MostAtOnce(/*threads=*/6, /*free_gibibytes=*/2, /*together=*/2), 2);
  EXPECT_EQ(MostAtOnce(/*threads=*/6, /*free_gibibytes=*/0, /*together=*/1), 1);
}

TEST(LoadSideBySide, StartsNoMoreOnceALoadSaysSo) {
  int loads = 0;
  LoadSideBySide(kModels, 4, [&](size_t) { return ++loads < 3; }, Free(0));
  EXPECT_EQ(loads, 3);
}

}  // namespace
}  // namespace aotiserve
