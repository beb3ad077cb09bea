#include "runtime/batching/crash_screen.h"

#include "runtime/executor/failure.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using absl::Seconds;
using enum CrashScreen::Verdict;

constexpr Interval kTable = {0, 99};
const absl::Time kStart = absl::UnixEpoch();

RequestTraits Ids(const std::vector<std::vector<double>>& inputs, CallerId caller = 1) {
  Request request = {.done = Completion(+[](const Result&) {}), .caller = {caller}};
  for (const std::vector<double>& values : inputs) {
    request.inputs.tensors.push_back(
        Tensor::Generate(DType::kInt64, {std::ssize(values)}, [&](size_t i) { return values[i]; }));
  }
  return RequestTraits::Of(request);
}

CrashScreen After(const RequestTraits& culprit, Interval safe_values) {
  CrashScreen screen;
  screen.RecordCrash(culprit, safe_values, /*proven=*/true, kStart);
  return screen;
}

TEST(CrashScreen, SuspectsOnlyTheSideOfABoundThatACrashHasShown) {
  CrashScreen screen = After(Ids({{5, 1000}}), kTable);
  EXPECT_EQ(screen.Screen(Ids({{100, 5}}, /*caller=*/2)), kWaits);
  EXPECT_EQ(screen.Screen(Ids({{99, 0, -1}})), kClear);
  screen.Expire(kStart + absl::Minutes(11));
  EXPECT_TRUE(screen.empty());
}

TEST(CrashScreen, NeedsNotKnowWhichInputABoundIsFor) {
  const CrashScreen screen = After(Ids({{30'000}, {5}}), {0, 1});
  EXPECT_EQ(screen.Screen(Ids({{20'000}, {1}})), kClear);
  EXPECT_EQ(screen.Screen(Ids({{20'000}, {2}})), kWaits);
}

TEST(CrashScreen, ForgetsACrashThatAHarmlessRequestResembles) {
  CrashScreen screen = After(Ids({{-500}}), kTable);
  EXPECT_FALSE(screen.RecordHarmlessRun(Ids({{7}})));
  EXPECT_TRUE(screen.RecordHarmlessRun(Ids({{-100}})));
  EXPECT_EQ(screen.Screen(Ids({{-100}})), kClear);
}

TEST(CrashScreen, SuspectsOnlyTheSameBytesOfACrashWithoutABound) {
  const CrashScreen screen = After(Ids({{3, 700}}), kEveryInteger);
  EXPECT_EQ(screen.Screen(Ids({{3, 700}}, /*caller=*/2)), kWaits);
  EXPECT_EQ(screen.Screen(Ids({{3, 800}})), kClear);
}

TEST(CrashScreen, MakesNoRequestWaitForACrashThatIsNotProven) {
  CrashScreen screen;
  screen.RecordCrash(Ids({{1000}}), kTable, /*proven=*/false, kStart);
  EXPECT_EQ(screen.Screen(Ids({{500}})), kRunsAlone);
}

TEST(CrashScreen, SuspectsAllOfACallerWhoOnlyEverCrashes) {
  CrashScreen screen;
  for (const double i : {1, 2, 3, 4}) {
    for (const CallerId caller : {1, 2}) {
      screen.RecordCrash(Ids({{i}}, caller), kEveryInteger, /*proven=*/true, kStart + Seconds(i));
    }
    screen.RecordHarmlessRun(Ids({{50}}, /*caller=*/2));
  }
  EXPECT_EQ(screen.Screen(Ids({{9}}, /*caller=*/1)), kWaits);
  EXPECT_EQ(screen.Screen(Ids({{9}}, /*caller=*/2)), kClear);
  EXPECT_TRUE(screen.RecordHarmlessRun(Ids({{9}}, /*caller=*/1)));
  EXPECT_EQ(screen.Screen(Ids({{8}}, /*caller=*/1)), kClear);
}

TEST(CrashScreen, PausesForFourTimesTheLossButOnlyWhileOthersWantTheModel) {
  CrashScreen screen = After(Ids({{1000}}), kTable);
  screen.OnRestarted(kStart + Seconds(2));
  EXPECT_EQ(screen.ReleaseTime(kStart + Seconds(9)), kStart + Seconds(10));
  EXPECT_EQ(screen.ReleaseTime(kStart + Seconds(3)), kStart + Seconds(5));
}

}  // namespace
}  // namespace aotiserve
