#include "server/api/shadows.h"

#include <cmath>

#include <gtest/gtest.h>

#include "runtime/tensor/text_tensor.h"

namespace aotiserve {
namespace {

double OfJson(std::string_view served, std::string_view shadow) {
  return DifferenceOfOutputs(TextScalar(DType::kJson, served), TextScalar(DType::kJson, shadow));
}

TEST(Shadows, MeasureTheFloatsInJsonAndDemandAllElse) {
  EXPECT_EQ(OfJson(R"({"a": [1.0, "x"]})", R"({"a":[1.00,"x"]})"), 0);
  EXPECT_NEAR(OfJson(R"([{"score": 0.5}])", R"([{"score": 0.51}])"), 0.01, 1e-9);
  for (const char* other : {R"({"b": [1, 0.5]})", R"({"a": [2, 0.5]})", R"({"a": [1, [0.5]]})",
                            R"({"a": [1, "0.5"]})", R"({"a": [1]})"}) {
    EXPECT_EQ(OfJson(R"({"a": [1, 0.5]})", other), INFINITY) << other;
  }
}

TEST(Shadows, CompareFloatsOfAnyPrecisionButNoOtherShape) {
  const auto ones = [](DType dtype, int64_t count) {
    return Tensor::Generate(dtype, {count}, [](size_t) { return 1; });
  };
  EXPECT_EQ(DifferenceOfOutputs(ones(DType::kFloat32, 2), ones(DType::kFloat16, 2)), 0);
  EXPECT_EQ(DifferenceOfOutputs(ones(DType::kFloat32, 2), ones(DType::kFloat32, 3)), INFINITY);
}

}  // namespace
}  // namespace aotiserve
