#include "runtime/batching/crash_screen.h"

#include "runtime/executor/failure.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using absl::Seconds;

constexpr Interval kTable = {0, 99};
const absl::Time kStart = absl::UnixEpoch();

RequestTraits Ids(const std::vector<std::vector<double>>& inputs, CallerId caller = 1) {
  Request request = {.done = Completion(+[](const Result&) {}), .caller = caller};
  for (const std::vector<double>& values : inputs) {
    request.inputs.tensors.push_back(
        Tensor::Generate(DType::kInt64, {std::ssize(values)}, [&](size_t i) { return values[i]; }));
  }
  return RequestTraits::Of(request);
}

TEST(CrashScreen, SuspectsOnlyTheSideOfABoundThatACrashHasShown) {
  CrashScreen screen;
  screen.LearnCulprit(Ids({{5, 1000}}), kTable, kStart);
  EXPECT_GT(screen.Suspicion(Ids({{100, 5}})), 0);
  EXPECT_EQ(screen.Suspicion(Ids({{99, 0, -1}})), 0);
  screen.Forget(kStart + absl::Minutes(11));
  EXPECT_FALSE(screen.HasRules());
}

TEST(CrashScreen, LearnsWhichInputABoundIsFor) {
  CrashScreen screen;
  screen.LearnCulprit(Ids({{30'000}, {5}}), {0, 1}, kStart);
  const RequestTraits good = Ids({{20'000}, {1}});
  const RequestTraits bad = Ids({{20'000}, {2}});
  EXPECT_LT(screen.Suspicion(good), screen.Suspicion(bad));
  EXPECT_EQ(screen.ReleaseTime(good, kStart), absl::InfinitePast());
  EXPECT_TRUE(screen.Acquit(good));
  EXPECT_EQ(screen.Suspicion(good), 0);
  EXPECT_GT(screen.Suspicion(bad), 0);
}

TEST(CrashScreen, KeepsItsRuleForWildNegativeIdsWhenACallerCountsFromTheEnd) {
  CrashScreen screen;
  screen.LearnCulprit(Ids({{-500}}), kTable, kStart);
  screen.Acquit(Ids({{-100}}));
  EXPECT_EQ(screen.Suspicion(Ids({{-100}})), 0);
  EXPECT_GT(screen.Suspicion(Ids({{-101}})), 0);
}

TEST(CrashScreen, SuspectsAZeroDivisorAndNoNegativeOne) {
  CrashScreen screen;
  screen.LearnCulprit(Ids({{-3, 0, 3}}), {1, INT64_MAX}, kStart);
  EXPECT_GT(screen.Suspicion(Ids({{-8, 0, 8}})), 0);
  EXPECT_EQ(screen.Suspicion(Ids({{-8, 8}})), 0);
}

TEST(CrashScreen, GuessesAtTheCallerAndTheValuesOnlyAfterASecondCrashWithoutAClue) {
  CrashScreen screen;
  screen.LearnCulprit(Ids({{3, 700}}), kEveryInteger, kStart);
  EXPECT_GT(screen.Suspicion(Ids({{3, 700}}, /*caller=*/2)), 0);
  EXPECT_EQ(screen.Suspicion(Ids({{3, 800}})), 0);
  screen.LearnCulprit(Ids({{3, 800}}), kEveryInteger, kStart + Seconds(1));
  EXPECT_GT(screen.Suspicion(Ids({{900}}, /*caller=*/2)), 0);
  EXPECT_EQ(screen.Suspicion(Ids({{50}}, /*caller=*/2)), 0);
  int good_requests = 0;
  for (; screen.Suspicion(Ids({{50}})) > 0; ++good_requests) screen.Acquit(Ids({{50}}));
  EXPECT_EQ(good_requests, 8);
}

TEST(CrashScreen, PausesForFourTimesTheLossButOnlyWhileOthersWantTheModel) {
  CrashScreen screen;
  screen.LearnCulprit(Ids({{1000}}), kTable, kStart);
  screen.OnRestarted(kStart + Seconds(2));
  EXPECT_EQ(screen.ReleaseTime(Ids({{500}}), kStart + Seconds(9)), kStart + Seconds(10));
  EXPECT_EQ(screen.ReleaseTime(Ids({{500}}), kStart + Seconds(3)), kStart + Seconds(5));
}

TEST(CrashScreen, LetsNoCallerDodgeThePauseByTakingTurnsWithTwoKindsOfCrash) {
  CrashScreen screen;
  screen.LearnCulprit(Ids({{1000}}), kTable, kStart);
  screen.OnRestarted(kStart + Seconds(1));
  screen.LearnCulprit(Ids({{-1000}}), kTable, kStart + Seconds(1));
  screen.OnRestarted(kStart + Seconds(2));
  EXPECT_EQ(screen.ReleaseTime(Ids({{2000}}, /*caller=*/2), kStart + Seconds(10)),
            kStart + Seconds(10));
}

}  // namespace
}  // namespace aotiserve
