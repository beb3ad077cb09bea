#include "runtime/base/throttle.h"

#include <gtest/gtest.h>

namespace aotiserve {
namespace {

TEST(Throttle, LetsABurstThroughAndThenCountsWhatItLeavesOut) {
  Throttle throttle;
  const absl::Time start = absl::UnixEpoch();
  for (int i = 0; i < 5; ++i) EXPECT_EQ(throttle.Admit(start), "");
  for (int i = 0; i < 10; ++i) EXPECT_EQ(throttle.Admit(start + absl::Seconds(i)), std::nullopt);
  EXPECT_EQ(throttle.Admit(start + absl::Seconds(10)), " (10 such lines were left out)");
  EXPECT_EQ(throttle.Admit(start + absl::Seconds(10)), std::nullopt);
}

}  // namespace
}  // namespace aotiserve
