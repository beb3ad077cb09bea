#include "runtime/serving/sequence/sequence_table.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(SequenceTable, TakesRoomOnlyFromQuietSequencesOfTheCallerWhoHasTheMost) {
  ModelMetrics metrics("m", 1);
  SequenceTable table({.max_count = 3, .max_idle = absl::Seconds(40)}, metrics.AddSequenceSeries());
  const auto step = [&](const std::string& name, CallerId caller, int second) {
    const SequenceKey id = {0, name};
    const absl::Time now = absl::FromUnixSeconds(second);
    table.Hold(id);
    const absl::Status stored = table.Store(id, {std::make_shared<State>(), caller}, now);
    table.Release(id, now);
    return Outcome(stored);
  };
  for (const char* id : {"a", "b", "c", "a"}) EXPECT_EQ(step(id, 1, 0), "OK");
  EXPECT_THAT(step("d", 2, 9), HasSubstr("max_count of 3"));
  EXPECT_THAT(step("d", 1, 10), HasSubstr("max_count of 3"));
  EXPECT_EQ(step("d", 2, 10), "OK");
  EXPECT_THAT(step("e", 2, 10), HasSubstr("max_count of 3"));
  EXPECT_TRUE(table.Find({0, "a"}));
  EXPECT_THAT(Outcome(table.ExplainAbsence({0, "b"})), HasSubstr("dropped to make room"));
  EXPECT_EQ(Count(metrics, "aotiserve_sequences_ended_total", "evicted"), 1);
}

}  // namespace
}  // namespace aotiserve
