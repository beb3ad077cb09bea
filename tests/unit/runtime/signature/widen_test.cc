#include "runtime/signature/widen.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Interval AcceptedRows(Dim dim, bool convolves = false) {
  Widen(Dim::Role::kRows, convolves, dim);
  return dim.Accepted();
}

// RowsSignature, with other lengths for its input and its output.
Signature WithLengths(const Formula& input, const Formula& output) {
  Signature signature = RowsSignature(Dim::Role::kRows);
  signature.inputs.ShapeOf(0)[1] = input;
  signature.outputs.ShapeOf(0)[1] = output;
  return signature;
}

TEST(Widen, KeepsALowerBoundThatMayStandForABranch) {
  EXPECT_EQ(AcceptedRows({.bounds = {16, 64}}), (Interval{16, INT64_MAX}));
  EXPECT_EQ(AcceptedRows({.bounds = {16, 64}}, /*convolves=*/true), (Interval{1, INT64_MAX}));
  const Dim exported = {
      .bounds = {16, 64}, .declared = {{4, 64}}, .declared_by = Source::kExportedProgram};
  EXPECT_EQ(AcceptedRows(exported), (Interval{4, INT64_MAX}));
}

TEST(Widen, AcceptsNoMoreThanTheManifestDoes) {
  const Dim narrowed = {.bounds = {2, 8}, .declared = {{2, 8}}, .declared_by = Source::kManifest};
  EXPECT_EQ(AcceptedRows(narrowed, /*convolves=*/true), (Interval{2, 8}));
}

TEST(MakeStaticBatchDim, TakesAStaticSizeForABatchUnlessItIsOne) {
  const auto fixed = [](double rows) {
    return Signature{.inputs = {"input", {{.name = "x", .shape = {Formula(rows), Formula(rows)}}}}};
  };
  Signature one = fixed(1);
  EXPECT_EQ(MakeStaticBatchDim({}, one), std::nullopt);
  Signature many = fixed(32);
  EXPECT_EQ(MakeStaticBatchDim({}, many), 0);
  EXPECT_EQ(many.DescribeShape(many.inputs[0]), "[batch, 32]");
}

TEST(MakePaddedDims, RoundsADerivedLengthUpAndItsOutputsWithIt) {
  const Formula k = Formula::Symbol(1);
  Signature signature = WithLengths(Formula(3) * k + Formula(1), k);
  ASSERT_THAT(MakePaddedDims({}, signature).value(), ElementsAre(1));
  Dim& length = signature.dims[1];
  Widen(Dim::Role::kPadded, false, length);
  EXPECT_EQ(length.Accepted(), (Interval{1, 301}));
  EXPECT_EQ(length.RoundUp(1), 4);
  EXPECT_EQ(length.RoundUp(8), 10);
  EXPECT_THAT(signature.inputs[0].ShapeAt(std::vector<int64_t>{1, 8}), ElementsAre(1, 8));
  for (const int64_t size : {8, 10}) {
    EXPECT_THAT(signature.outputs[0].ShapeAt(std::vector<int64_t>{1, size}), ElementsAre(1, 3));
  }
}

TEST(MakePaddedDims, PadsTheStaticAxisThatTheManifestNames) {
  Signature signature = RowsSignature();
  TensorSpec audio = signature.inputs[0];
  audio.shape = {Formula::Symbol(0), Formula(80), Formula(3000)};
  signature.inputs = {"input", {audio}};
  const std::vector<DimConfig> dims = {{.dim = "x.2", .bounds = {100, 3000}}};
  ASSERT_EQ(Outcome(MakePaddedDims(dims, signature)), "OK");
  EXPECT_EQ(signature.DescribeShape(signature.inputs[0]), "[batch, 80, x.2]");
}

TEST(MakePaddedDims, NamesAnInputThatSharesTheLengthAndHasNoPad) {
  Signature signature = RowsSignature();
  signature.inputs = {"input",
                      {signature.inputs[0], {.name = "mask", .shape = signature.inputs[0].shape}}};
  EXPECT_THAT(Outcome(MakePaddedDims({}, signature)),
              HasSubstr(R"(with input "mask", which needs a `pad` too)"));
}

TEST(MakeRows, LeavesAClosingOffsetOutOfTheRows) {
  Signature signature = {
      .dims = {{.name = "offsets.0", .bounds = {1, 65}}, {.name = "ids.0", .bounds = {1, 99}}},
      .inputs = {"input",
                 {{.name = "offsets", .shape = {Formula::Symbol(0)}, .offsets_into = 1},
                  {.name = "ids", .shape = {Formula::Symbol(1)}}}},
      .outputs = {"output", {{.name = "y", .shape = {Formula::Symbol(0) - Formula(1)}}}}};
  MakeRows(0, false, signature);
  EXPECT_EQ(signature.DescribeShape(signature.inputs[0]), "[rows+1]");
  EXPECT_EQ(signature.dims[0].bounds, (Interval{1, 64}));
  EXPECT_TRUE(signature.Merges());
}

TEST(WarnOfBounds, PointsOutOnlyWhatWasNarrowedOrHasNoBound) {
  const auto warnings = [](Dim dim, const WrapperFacts& wrapper = {}) {
    Signature signature = RowsSignature();
    dim.bounds_source = Source::kWrapper;
    signature.dims[1] = dim;
    return WarnOfBounds(signature, wrapper);
  };
  const WrapperFacts sums = {.reductions = {.sums = true}};
  EXPECT_THAT(warnings({.bounds = {1, 4096}}, sums), ElementsAre(HasSubstr("a sum narrowed it")));
  EXPECT_THAT(warnings({.bounds = {1, 4096}, .declared = {{1, 4096}}}, sums), IsEmpty());
  EXPECT_THAT(warnings({.bounds = {1, 4096}}), IsEmpty());
  EXPECT_THAT(warnings({.bounds = {16, 64}}, {.convolves = true}), IsEmpty());
  EXPECT_THAT(warnings({.bounds = {8, 64}, .role = Dim::Role::kRows}),
              ElementsAre(HasSubstr("fewer rows are refused")));
  EXPECT_THAT(
      warnings({.bounds = {1, 64}, .declared = {{1, 99}}, .declared_by = Source::kManifest}),
      ElementsAre(HasSubstr("as 1..99, but only 1..64 can be served")));
  EXPECT_THAT(warnings({.name = "length"}), ElementsAre(HasSubstr(R"(`dims: {"x.1": [1, 512]}`)")));
  EXPECT_THAT(warnings({.role = Dim::Role::kRows}), IsEmpty());
}

}  // namespace
}  // namespace aotiserve
