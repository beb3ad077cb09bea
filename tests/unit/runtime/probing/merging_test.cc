#include "runtime/probing/merging.h"

#include <cmath>

#include "runtime/probing/row_choices.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

// Element i of the output, from the whole input.
using Element = std::function<double(const Tensor& x, size_t i)>;
using Accepts = std::function<bool(const Tensor& x)>;

// "merges", or the reason not to.
std::string Verdict(const Element& element, const Accepts& accepts = nullptr,
                    Tolerance tolerance = {}) {
  const Signature signature = RowsSignature(Dim::Role::kRows);
  const ProbeTarget target = {
      .run = [&](const Signature&, const ValidInputs& request) -> absl::StatusOr<Outputs> {
        const Tensor& x = request.tensors[0];
        if (accepts && !accepts(x)) return absl::AbortedError("it crashed");
        return Outputs{Tensor::Generate(x.dtype, x.shape, [&](size_t i) { return element(x, i); })};
      },
      .digest_weights = [] { return ""; },
      .tolerance = tolerance};
  const absl::StatusOr<ProbeResults> results = Probe(signature, target);
  if (!results.ok()) return Outcome(results);
  if (results->unrepeatable) return "unrepeatable";
  const Finding found = ProbeRows(signature, {ModelConfig(), WrapperFacts(), target, *results}, 64);
  return found.passed ? "merges" : found.reason + found.remedy;
}

// For a model whose one output has the shape of its first input.
Finding ProbeRowsOf(const Signature& signature, int64_t most_rows,
                    const std::function<double(const ValidInputs&, size_t)>& element) {
  const ProbeTarget target = {
      .run = [&](const Signature&, const ValidInputs& request) -> absl::StatusOr<Outputs> {
        return Outputs{Tensor::Generate(DType::kFloat32, request.tensors[0].shape,
                                        [&](size_t i) { return element(request, i); })};
      },
      .digest_weights = [] { return ""; }};
  return ProbeRows(signature,
                   {ModelConfig(), WrapperFacts(), target, Probe(signature, target).value()},
                   most_rows);
}

double Twice(const Tensor& x, size_t i) { return 2 * x.At(i); }

TEST(ProbeRows, LetsIndependentRowsMerge) { EXPECT_EQ(Verdict(Twice), "merges"); }

TEST(ProbeRows, LetsRowsMergeWhoseNoiseShowsOnlyOnVariedValues) {
  size_t calls = 0;
  const auto as_with_atomics = [&](const Tensor& x, size_t i) {
    const double noise = i == 0 && x.At(0) != x.At(1) ? static_cast<double>(++calls % 7) * 2e-7 : 0;
    return x.At(i) * (1 + noise);
  };
  EXPECT_EQ(Verdict(as_with_atomics), "merges");
}

TEST(ProbeRows, SeesANeighbourThatMattersOnlyAsNaN) {
  EXPECT_THAT(Verdict([](const Tensor& x, size_t i) { return x.At(i) + 0 * x.At(0); }),
              HasSubstr("other rows"));
}

TEST(ProbeRows, SeesALeakInEitherDirection) {
  EXPECT_THAT(Verdict([](const Tensor& x, size_t) { return x.At(0); }), HasSubstr("other rows"));
  EXPECT_THAT(Verdict([](const Tensor& x, size_t) { return x.At(x.size() - 1); }),
              HasSubstr("other rows"));
}

TEST(ProbeRows, SeesAPositionBesideAMaskedScore) {
  const auto by_position = [](const Tensor& x, size_t i) {
    const size_t row = i / x.shape[1];
    return i % x.shape[1] == 0 ? -1e9 : x.At(i) + static_cast<double>(row);
  };
  EXPECT_THAT(Verdict(by_position), HasSubstr("its position"));
}

TEST(ProbeRows, SuggestsAToleranceThatWorksAndOnlyForWhatMayBeRounding) {
  const auto off_by = [](double error) {
    return
        [error](const Tensor& x, size_t i) { return 1 + x.At(i) + (x.shape[0] == 1 ? error : 0); };
  };
  const std::string verdict = Verdict(off_by(1e-3));
  const size_t number = verdict.find("\n    tolerance: ");
  ASSERT_NE(number, std::string::npos) << verdict;
  EXPECT_EQ(Verdict(off_by(1e-3), nullptr, {.given = std::stod(verdict.substr(number + 16))}),
            "merges");
  EXPECT_THAT(Verdict(off_by(0.1)), testing::EndsWith("is rounding"));
}

TEST(ProbeRows, SeesAResultThatFollowsTheBatchSize) {
  EXPECT_THAT(
      Verdict([](const Tensor& x, size_t i) { return x.At(i) / static_cast<double>(x.shape[0]); }),
      HasSubstr("the size of its batch"));
}

TEST(ProbeRows, SeesABranchThatOnlyALargeBatchTakes) {
  EXPECT_THAT(Verdict([](const Tensor& x, size_t i) { return x.shape[0] > 32 ? 0 : x.At(i); }),
              HasSubstr("the size of its batch"));
}

TEST(ProbeRows, TriesMoreRowsThanABatchHoldsSinceLargerRequestsAreSplit) {
  const Signature signature = RowsSignature(Dim::Role::kRows);
  EXPECT_FALSE(ProbeRowsOf(signature, /*most_rows=*/8, [](const ValidInputs& request, size_t i) {
                 return request.dims[0] > 10 ? 0 : request.tensors[0].At(i);
               }).passed);
}

TEST(ProbeRows, SeesIdsThatAreLookedUpAmongOtherRows) {
  const TensorSpec ids = {.dtype = DType::kInt64,
                          .shape = {Formula::Symbol(0), Formula::Symbol(1)},
                          .range = Interval{5, 999'999}};
  Signature signature = RowsSignature(Dim::Role::kRows);
  signature.inputs = {"input", {ids, ids}};
  EXPECT_FALSE(ProbeRowsOf(signature, 64, [](const ValidInputs& request, size_t i) {
                 return std::ranges::count(Values(request.tensors[1]), request.tensors[0].At(i)) > 0
                            ? 0
                            : 1;
               }).passed);
}

TEST(ProbeRows, AllowsLastBitsThatChangeFromRunToRun) {
  int calls = 0;
  EXPECT_EQ(Verdict([&](const Tensor& x, size_t i) { return x.At(i) * (1 + ++calls % 5 * 1e-7); }),
            "merges");
  EXPECT_EQ(Verdict([&](const Tensor&, size_t) { return ++calls; }), "unrepeatable");
}

TEST(ProbeRows, SkipsAKindOfProbeThatTheModelFailsOn) {
  const auto tame = [](const Tensor& x) {
    return std::ranges::all_of(Values(x), [](double value) { return std::abs(value) <= 1; });
  };
  EXPECT_EQ(Verdict(Twice, tame), "merges");
}

TEST(ProbeRows, IsNotMisledByAnyOneProbeThatFails) {
  for (int failing = 1; failing <= 40; ++failing) {
    int runs = 0;
    EXPECT_NE(Verdict(Twice, [&](const Tensor&) { return ++runs != failing; }), "unrepeatable")
        << failing;
  }
}

TEST(ProbeRows, SeesStateThatAFailedProbeHasReset) {
  constexpr int kFirstRepeat = 4;  // After ones, random values and zeros.
  int runs = 0;
  int since_crash = 0;
  const auto crashes_once = [&](const Tensor&) {
    since_crash = ++runs == kFirstRepeat ? 0 : since_crash + 1;
    return since_crash > 0;
  };
  EXPECT_EQ(Verdict([&](const Tensor&, size_t) { return since_crash; }, crashes_once),
            "unrepeatable");
}

TEST(ProbeRows, SeesStateInAModelThatStopsTakingAnInput) {
  int runs = 0;
  EXPECT_EQ(Verdict(Twice, [&](const Tensor&) { return ++runs == 1; }), "unrepeatable");
}

TEST(ProbeRows, DoesNotMergeWithoutEvidence) {
  const auto only_ones = [](const Tensor& x) {
    return std::ranges::all_of(Values(x), [](double value) { return value == 1; });
  };
  EXPECT_THAT(Verdict(Twice, only_ones), HasSubstr("no probe could show"));
  EXPECT_THAT(Verdict([](const Tensor&, size_t) { return NAN; }), HasSubstr("no probe could show"));
}

TEST(FindMisfit, RefusesAnOutputThatGrowsWithTheBatchTwice) {
  Signature signature = RowsSignature(Dim::Role::kRows);
  EXPECT_FALSE(FindMisfit(signature));
  signature.outputs = {"output",
                       {{.name = "y", .shape = {Formula::Symbol(0), Formula::Symbol(0)}}}};
  EXPECT_THAT(FindMisfit(signature).value().reason, HasSubstr("[batch, batch]"));
}

}  // namespace
}  // namespace aotiserve
