#include "runtime/serving/length_groups.h"

#include <random>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using enum Dim::Role;

// Every element is different, and the padding is 0.
ValidInputs Padded(const std::vector<int64_t>& lengths) {
  const int64_t rows = std::ssize(lengths);
  const int64_t most = std::ranges::max(lengths);
  const auto element = [&](size_t i) {
    return static_cast<int64_t>(i % most) < lengths[i / most] ? static_cast<double>(i + 1) : 0;
  };
  return {{Tensor::Generate(DType::kFloat32, {rows, most}, element)}, {rows, most}};
}

Tensor AsTensor(const std::vector<int64_t>& lengths) {
  return Tensor::Generate(DType::kInt32, {std::ssize(lengths)},
                          [&](size_t i) { return static_cast<double>(lengths[i]); });
}

// Runs the groups through the identity, checks the joined result, and gives their shapes.
std::vector<Shape> Divide(Dim::Role length, const std::vector<int64_t>& lengths) {
  const Signature signature = RowsSignature(kRows, length);
  const ValidInputs whole = Padded(lengths);
  const LengthGroups groups = LengthGroups::Make(signature, whole, AsTensor(lengths)).value();
  std::vector<std::vector<Tensor>> outputs;
  std::vector<Shape> shapes;
  for (size_t i = 0; i < groups.size(); ++i) {
    outputs.push_back(groups.InputsOf(i).value().tensors);
    shapes.push_back(outputs.back()[0].shape);
  }
  EXPECT_EQ(Values(groups.Join(outputs).value().at(0)), Values(whole.tensors[0]));
  return shapes;
}

TEST(LengthGroups, KeepsALongRowFromPaddingTheShortOnes) {
  EXPECT_THAT(Divide(kPadded, {5, 100, 9, 7, 95}), ElementsAre(Shape{3, 9}, Shape{2, 100}));
  EXPECT_THAT(Divide(kPadded, {9, 5, 7}), ElementsAre(Shape{3, 9}));
}

TEST(LengthGroups, PadsNoRowOfAModelThatMayNotBePadded) {
  EXPECT_THAT(Divide(kExact, {5, 6, 5}), ElementsAre(Shape{2, 5}, Shape{1, 6}));
}

TEST(LengthGroups, GivesEveryRowBackInItsPlace) {
  std::mt19937 random(0);
  for (int round = 0; round < 100; ++round) {
    std::vector<int64_t> lengths(1 + random() % 64, 1);
    std::ranges::generate(std::span(lengths).subspan(1), [&] { return random() % 101; });
    Divide(round % 2 == 0 ? kPadded : kExact, lengths);
  }
}

TEST(LengthGroups, DoesNotGuessWhichOfTwoLengthsIsMeant) {
  Signature signature = RowsSignature(kRows, kPadded);
  EXPECT_TRUE(LengthGroups::Suits(signature));
  signature.dims.push_back({.name = "other"});
  signature.inputs = {
      "input",
      {signature.inputs[0], {.name = "z", .shape = {Formula::Symbol(0), Formula::Symbol(2)}}}};
  EXPECT_FALSE(LengthGroups::Suits(signature));
}

TEST(LengthGroups, RefusesLengthsThatDoNotFitTheRows) {
  const Signature signature = RowsSignature(kRows, kPadded);
  for (const std::vector<int64_t>& wrong : {std::vector<int64_t>{3}, {3, 4}, {3, -1}}) {
    EXPECT_THAT(Outcome(LengthGroups::Make(signature, Padded({3, 2}), AsTensor(wrong))),
                HasSubstr("a length from 0 to 3 for each of 2 rows"));
  }
}

}  // namespace
}  // namespace aotiserve
