#include "tests/unit/declared.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

Tensor Zeros(Shape shape) {
  return Tensor::Generate(DType::kInt8, std::move(shape), [](size_t) { return 0; });
}

std::string RefuseInput(std::string_view input) {
  return Outcome(
      Declare(absl::StrCat("inputs: {x: ", input, "}, outputs: {y: {dtype: int8, shape: []}}")));
}

TEST(DeclaredSignature, HoldsOutputsToTheInputsDimsAndToEachOther) {
  const DeclaredSignature declared = Declare(R"(
      inputs: {x: {dtype: int8, shape: [n]}}, dims: {k: [0, 5]},
      outputs: {y: {dtype: int8, shape: [2*n, k]}, z: {dtype: int8, shape: [k]}})")
                                         .value();
  const Signature& signature = declared.signature;
  EXPECT_EQ(signature.DescribeShape(signature.outputs[0]), "[2*n, ?]");
  const auto check = [&](Shape y, Shape z) {
    return Outcome(
        declared.CheckOutputs({3}, std::array{Zeros(std::move(y)), Zeros(std::move(z))}));
  };
  EXPECT_EQ(check({6, 0}, {0}), "OK");
  EXPECT_THAT(check({7, 1}, {1}), HasSubstr("declared as [2*n, k], where n is 3"));
  EXPECT_THAT(check({6, 1}, {2}), HasSubstr(R"(output "z" has shape [2])"));
  EXPECT_THAT(check({6, 9}, {9}), HasSubstr("where k is 0..5"));
  EXPECT_THAT(check({6}, {9}), HasSubstr(R"(output "y" has shape [6])"));
}

TEST(DeclaredSignature, RefusesWhatNoRequestCouldMeet) {
  EXPECT_THAT(RefuseInput("{dtype: int8}"),
              HasSubstr(R"(m.yaml:1: input "x": a Python step needs)"));
  EXPECT_THAT(RefuseInput("{dtype: bfloat16, shape: []}"), HasSubstr("numpy has no bfloat16"));
  EXPECT_THAT(RefuseInput("{dtype: int8, shape: [h*w]}"), HasSubstr(R"(its `shape` has "h*w")"));
  EXPECT_THAT(RefuseInput("{dtype: int8, shape: [-2]}"), HasSubstr(R"(its `shape` has "-2")"));
  EXPECT_THAT(RefuseInput("{dtype: int8, shape: [n], default: 1}"), HasSubstr("fixed sizes"));
  EXPECT_THAT(RefuseInput("{dtype: int8, shape: [], default: 128}"), HasSubstr("is no int8"));
  EXPECT_THAT(RefuseInput("{dtype: string, shape: [], range: [0, 1]}"), HasSubstr("only integers"));
}

}  // namespace
}  // namespace aotiserve
