#include "runtime/tensor/compare.h"

#include <cmath>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

Tensor Of(const std::vector<double>& values, DType dtype = DType::kFloat32) {
  return Tensor::Generate(dtype, {std::ssize(values)}, [&](size_t i) { return values[i]; });
}

TEST(Same, LetsNoHugeValuesHideADifference) {
  for (const std::vector<double>& masked : std::vector<std::vector<double>>{
           {-1e9}, {-1e9, -1e9, -1e9}, {-1e9, -2e9, -3e9}, {-INFINITY}, std::vector(99, -1e9)}) {
    std::vector<double> expected = masked;
    std::vector<double> actual = masked;
    expected.push_back(2);
    actual.push_back(2.1);
    EXPECT_FALSE(Same(Of(expected), Of(actual), {})) << testing::PrintToString(masked);
  }
}

TEST(TypicalSize, IsThatOfTheFewValuesThatAddedMasksLeave) {
  std::vector<double> values = {1, 2, 3};
  for (int i = 0; i < 1000; ++i) values.push_back(i % 7 - (i % 3 == 0 ? 2e4 : 1e4));
  EXPECT_EQ(TypicalSize(Of(values)), 2);
}

TEST(Same, AllowsRoundingInAHugeValueAndInOneNearZero) {
  EXPECT_TRUE(Same(Of({1e9, 1, 2, 3, 1e-4}), Of({1.00001e9, 1, 2, 3, 1.01e-4}), {}));
  EXPECT_TRUE(Same(Of({0, 0, 0, 0, 1, 2}), Of({0, 0, 0, 1e-7, 1, 2}), {}));  // After a ReLU.
}

TEST(Same, AllowsTheRoundingOfTheCoarsestFloatOrWhatIsGiven) {
  EXPECT_FALSE(Same(Of({1, 2}), Of({1, 2.02}), {}));
  EXPECT_TRUE(Same(Of({1, 2}), Of({1, 2.02}), {.computes_in = DType::kBFloat16}));
  EXPECT_TRUE(Same(Of({1, 2}), Of({1, 2.02}), {.given = 0.02}));
  EXPECT_FALSE(Same(Of({1, 2}), Of({1, 2.2}), {.given = 0.02}));
}

TEST(Same, NeverAllowsAnotherIntegerOrANewNaN) {
  EXPECT_FALSE(Same(Of({1e6}, DType::kInt32), Of({1e6 + 1}, DType::kInt32), {.given = 1}));
  EXPECT_FALSE(Same(Of({1, 2}), Of({1, NAN}), {.given = 1}));
  EXPECT_TRUE(Same(Of({1, NAN}), Of({1.00001, NAN}), {}));
}

}  // namespace
}  // namespace aotiserve
