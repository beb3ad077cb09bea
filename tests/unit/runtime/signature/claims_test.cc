#include "runtime/signature/claims.h"

#include <gmock/gmock.h>

#include "runtime/signature/naming.h"

namespace aotiserve {
namespace {

using Pattern = std::vector<int64_t>;

TEST(Claims, ReshapeCarriesTheFreeSizesOverInOrder) {
  EXPECT_EQ(Reshape({3, 2, 7, 2}, Pattern{-1, 2, -1, 2}, Pattern{-1, -1, 4}), (Shape{3, 7, 4}));
  EXPECT_EQ(Reshape({3}, Pattern{-1}, Pattern{-1, 1}), (Shape{3, 1}));
}

TEST(Claims, ReshapeLeavesAShapeThatDoesNotFit) {
  EXPECT_EQ(Reshape({3, 2}, Pattern{-1, 1}, Pattern{-1}), (Shape{3, 2}));
  EXPECT_EQ(Reshape({3}, Pattern{-1, 1}, Pattern{-1}), (Shape{3}));
}

TEST(Claims, AnUnknownNameIsPlacedOnlyWhereThereIsNoDoubt) {
  const TensorSpecs one("output", OrdinalNames("output", 1));
  const TensorSpecs two("output", OrdinalNames("output", 2));
  EXPECT_EQ(FindClaimed(one, "pixel__values").value(), 0);
  EXPECT_EQ(FindClaimed(two, "logits__1").value(), 1);
  EXPECT_FALSE(FindClaimed(two, "logits").ok());
  EXPECT_FALSE(FindClaimed(one, "logits__1").ok());
}

}  // namespace
}  // namespace aotiserve
