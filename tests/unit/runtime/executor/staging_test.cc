#include "runtime/executor/staging.h"

#include <algorithm>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

TEST(Staging, LeavesOnlyZerosAroundTheInputsOfARun) {
  const std::span<std::byte> memory = MapStaging(10'000);
  StaleBytes stale;
  std::ranges::fill(stale.WipeAfter(9'000, memory), std::byte{1});
  std::ranges::fill(stale.WipeAfter(100, memory), std::byte{2});
  const std::span<std::byte> around(memory.data() - 4096, memory.size() + 8192);
  EXPECT_EQ(std::ranges::count(around, std::byte{0}), around.size() - 100);
  UnmapStaging(memory);
}

}  // namespace
}  // namespace aotiserve
