#include "runtime/tuning/search.h"

#include <algorithm>

#include <gmock/gmock.h>

namespace aotiserve {
namespace {

using absl::Milliseconds;

constexpr SearchSpace kSixCores = {.cores = 6, .batch_sizes = {1, 16}};

// A run takes 4 ms and 1 ms for each row, and gains nothing from threads.
Measurement Simulate(const Settings& settings, int callers) {
  const int working = std::min(settings.instances, callers);
  const int64_t rows = std::min<int64_t>(settings.max_batch_size, callers / working);
  const double rate = static_cast<double>(working * rows) /
                      absl::ToDoubleSeconds(Milliseconds(4 + rows) + settings.max_delay);
  const absl::Duration latency = absl::Seconds(callers / rate);
  return {callers, rate, latency, latency};
}

Trial BestOf(const SearchSpace& space, const Measure& measure = Simulate) {
  const SearchResult found = Search(space, measure);
  return found.trials[found.best];
}

TEST(Search, UsesEveryCoreAndNoMore) {
  EXPECT_EQ(BestOf(kSixCores).settings, (Settings{6, 1, 16}));
  for (const Trial& trial : Search(kSixCores, Simulate).trials) {
    EXPECT_LE(trial.settings.instances * trial.settings.threads, 6);
  }
}

TEST(Search, FindsASmallerBatchThatIsFaster) {
  const auto falls_out_of_cache = [](const Settings& settings, int callers) {
    Measurement measured = Simulate(settings, callers);
    if (settings.max_batch_size > 4) measured.requests_per_second /= 2;
    return measured;
  };
  EXPECT_EQ(BestOf(kSixCores, falls_out_of_cache).settings.max_batch_size, 4);
}

TEST(Search, TakesFewerCallersToKeepWithinTheLimit) {
  SearchSpace space = kSixCores;
  space.p99_limit = Milliseconds(10);
  const Trial best = BestOf(space);
  EXPECT_LE(best.result->p99, Milliseconds(10));
  EXPECT_GT(best.result->callers, 6);
}

TEST(Search, GivesTheLowestLatencyIfNothingKeepsWithinTheLimit) {
  SearchSpace space = kSixCores;
  space.p99_limit = Milliseconds(1);
  EXPECT_EQ(BestOf(space).result->p99, Milliseconds(5));
}

TEST(Search, PrefersPlainSettingsToAGainWithinTheNoise) {
  double rate = 100;
  const auto noise = [&](const Settings&, int callers) {
    return Measurement{callers, rate += 0.1};
  };
  EXPECT_EQ(BestOf(kSixCores, noise).settings, (Settings{1, 6, 16}));
}

TEST(Search, PassesOverSettingsThatFail) {
  const auto fails = [](const Settings& settings, int callers) -> absl::StatusOr<Measurement> {
    if (settings.instances != 2) return absl::ResourceExhaustedError("no memory");
    return Simulate(settings, callers);
  };
  EXPECT_EQ(BestOf(kSixCores, fails).settings.instances, 2);
}

TEST(Search, KeepsAModelWithStateToOneInstance) {
  SearchSpace space = kSixCores;
  space.one_instance = true;
  EXPECT_EQ(BestOf(space).settings.instances, 1);
}

}  // namespace
}  // namespace aotiserve
