#include "runtime/batching/run_times.h"

#include <gtest/gtest.h>

namespace aotiserve {
namespace {

using absl::Milliseconds;

void Record(RunTimes& times, RunSize size, std::initializer_list<int> milliseconds) {
  for (const int took : milliseconds) times.Record(size, Milliseconds(took));
}

TEST(RunTimes, LeavesOutAColdRunAndAnOutlier) {
  RunTimes times;
  Record(times, {8, 100}, {900});
  EXPECT_EQ(times.Guess({8, 100}), absl::ZeroDuration());
  Record(times, {8, 100}, {10, 500, 10});
  EXPECT_EQ(times.Guess({8, 100}), Milliseconds(10));
}

TEST(RunTimes, KeepsSizesAndLengthsApart) {
  RunTimes times;
  Record(times, {1, 100}, {0, 5});
  Record(times, {32, 100}, {0, 7});
  Record(times, {1, 3200}, {0, 90});
  EXPECT_EQ(times.Guess({1, 100}), Milliseconds(5));
  EXPECT_EQ(times.Guess({32, 100}), Milliseconds(7));
  EXPECT_EQ(times.Guess({1, 3200}), Milliseconds(90));
}

TEST(RunTimes, IsCautiousFarBeyondWhatItHasSeen) {
  RunTimes times;
  Record(times, {1, 100}, {0, 10});
  EXPECT_LT(times.Guess({2, 100}), Milliseconds(15));
  EXPECT_GT(times.Guess({64, 100}), Milliseconds(400));
}

TEST(RunTimes, TakesALargerRunToBeOnlyAsSlowAsItHasSeen) {
  RunTimes times;
  Record(times, {8, 100}, {0, 10});
  EXPECT_EQ(times.AtLeast({64, 10'000}), Milliseconds(10));
  EXPECT_LT(times.AtLeast({1, 100}), Milliseconds(2));
}

TEST(RunTimes, ForgetsASlowSizeThatIsNoLongerRun) {
  RunTimes times;
  Record(times, {2, 100}, {0, 9000});
  for (int i = 0; i < 600; ++i) Record(times, {1, 100}, {10});
  EXPECT_LT(times.Guess({2, 100}), Milliseconds(15));
}

}  // namespace
}  // namespace aotiserve
