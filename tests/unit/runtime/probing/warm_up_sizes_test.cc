#include "runtime/probing/warm_up_sizes.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(WarmUpSizes, AreAllThatCanRunIfThoseAreFew) {
  const Signature signature = {
      .dims = {{.bounds = {2, 64}, .role = Dim::Role::kRows}, {.bounds = {4, 11}, .step = 4}}};
  EXPECT_THAT(WarmUpSizes(signature, 3),
              ElementsAre(Dims{2, 4}, Dims{2, 8}, Dims{3, 4}, Dims{3, 8}));
}

TEST(WarmUpSizes, StayFewAndReachTheLargestForAnyNumberOfDims) {
  for (size_t count = 0; count < 20; ++count) {
    const std::vector<Dims> sizes = WarmUpSizes({.dims = std::vector<Dim>(count)}, 1);
    EXPECT_LE(sizes.size(), kMostWarmUpSizes);
    EXPECT_EQ(sizes.front(), Dims(count, 1));
    EXPECT_EQ(sizes.back(), Dims(count, 1024));
  }
}

TEST(WarmUpSizes, AreOddAndRoundInTurn) {
  EXPECT_THAT(WarmUpSizes({.dims = {{.bounds = {1, 200}}}}, 1),
              ElementsAre(Dims{1}, Dims{2}, Dims{5}, Dims{8}, Dims{17}, Dims{32}, Dims{65},
                          Dims{128}, Dims{200}));
}

TEST(CutTo, PutsTheNearestSizesThatABatchCanHaveInPlaceOfOthers) {
  const Signature signature = RowsSignature(Dim::Role::kRows, Dim::Role::kPadded);
  EXPECT_THAT(CutTo(90, signature, {{1, 100}, {2, 40}, {8, 40}}),
              ElementsAre(Dims{1, 100}, Dims{2, 40}, Dims{8, 11}));
  EXPECT_THAT(CutTo(90, signature, {{64, 100}}), ElementsAre(Dims{1, 100}, Dims{64, 1}));
}

TEST(GraphBuckets, EndAtTheLargestBatchAndLength) {
  EXPECT_THAT(
      GraphBuckets(RowsSignature(Dim::Role::kRows, Dim::Role::kPadded), 10, {}).value(),
      ElementsAre(ElementsAre(1, 2, 3, 4, 6, 8, 10), ElementsAre(16, 24, 32, 48, 64, 96, 100)));
}

TEST(GraphBuckets, RefuseToGrowPastTheLimit) {
  GraphSizes listed;
  for (int64_t length = 1; length <= 100; ++length) listed["length"].insert(length);
  EXPECT_THAT(Outcome(GraphBuckets(RowsSignature(Dim::Role::kRows), 64, listed)),
              HasSubstr("it would need over 256"));
}

}  // namespace
}  // namespace aotiserve
