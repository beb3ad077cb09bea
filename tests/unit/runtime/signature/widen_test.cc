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

TEST(MakeBatchDim, TakesAStaticSizeForABatchUnlessItIsOne) {
  const auto fixed = [](double rows) {
    return Signature{.inputs = {"input", {{.name = "x", .shape = {Formula(rows), Formula(rows)}}}}};
  };
  Signature one = fixed(1);
  EXPECT_EQ(MakeBatchDim({}, one), std::nullopt);
  Signature many = fixed(32);
  EXPECT_EQ(MakeBatchDim({}, many), 0);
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

TEST(WarnOfBounds, PointsOutOnlyWhatWasNarrowed) {
  const auto warnings = [](Dim dim) {
    dim.bounds_source = Source::kWrapper;
    return WarnOfBounds({.dims = {dim}}, /*convolves=*/false);
  };
  EXPECT_THAT(warnings({.bounds = {1, 64}}), IsEmpty());
  EXPECT_THAT(warnings({.bounds = {1, 4096}}), ElementsAre(HasSubstr("a sum narrowed it")));
  EXPECT_THAT(warnings({.bounds = {8, 64}}), ElementsAre(HasSubstr("smaller sizes are refused")));
  EXPECT_THAT(
      warnings({.bounds = {1, 64}, .declared = {{1, 99}}, .declared_by = Source::kManifest}),
      ElementsAre(HasSubstr("as 1..99, but only 1..64 can be served")));
}

}  // namespace
}  // namespace aotiserve
