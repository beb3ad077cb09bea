#include "runtime/probing/merging.h"

#include <cmath>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

// Element i of the output, from the whole input.
using Element = std::function<double(const Tensor& x, size_t i)>;
using Accepts = std::function<bool(const Tensor& x)>;

// "merges", or the reason not to.
std::string Verdict(const Element& element, const Accepts& accepts = nullptr) {
  const Signature signature = RowsSignature();
  const ProbeTarget target = {
      .run = [&](const Signature&, const ValidInputs& request) -> absl::StatusOr<Outputs> {
        const Tensor& x = request.tensors[0];
        if (accepts && !accepts(x)) return absl::AbortedError("it crashed");
        return Outputs{Tensor::Generate(x.dtype, x.shape, [&](size_t i) { return element(x, i); })};
      },
      .digest_weights = [] { return ""; }};
  const absl::StatusOr<ProbeResults> results = Probe(signature, target);
  if (!results.ok()) return Outcome(results);
  if (results->unrepeatable) return "unrepeatable";
  return FindBlockerByProbes({signature, 0, target, *results}, 64).value_or("merges");
}

double Twice(const Tensor& x, size_t i) { return 2 * x.At(i); }

TEST(MergeBlocker, LetsIndependentRowsMerge) { EXPECT_EQ(Verdict(Twice), "merges"); }

TEST(MergeBlocker, SeesANeighbourThatMattersOnlyAsNaN) {
  EXPECT_THAT(Verdict([](const Tensor& x, size_t i) { return x.At(i) + 0 * x.At(0); }),
              HasSubstr("other rows"));
}

TEST(MergeBlocker, SeesALeakInEitherDirection) {
  EXPECT_THAT(Verdict([](const Tensor& x, size_t) { return x.At(0); }), HasSubstr("other rows"));
  EXPECT_THAT(Verdict([](const Tensor& x, size_t) { return x.At(x.size() - 1); }),
              HasSubstr("other rows"));
}

TEST(MergeBlocker, SeesAResultThatFollowsTheBatchSize) {
  EXPECT_THAT(
      Verdict([](const Tensor& x, size_t i) { return x.At(i) / static_cast<double>(x.shape[0]); }),
      HasSubstr("the size of its batch"));
}

TEST(MergeBlocker, SeesABranchThatOnlyALargeBatchTakes) {
  EXPECT_THAT(Verdict([](const Tensor& x, size_t i) { return x.shape[0] > 32 ? 0 : x.At(i); }),
              HasSubstr("the size of its batch"));
}

TEST(MergeBlocker, AllowsLastBitsThatChangeFromRunToRun) {
  int calls = 0;
  EXPECT_EQ(Verdict([&](const Tensor& x, size_t i) { return x.At(i) * (1 + ++calls % 5 * 1e-7); }),
            "merges");
  EXPECT_EQ(Verdict([&](const Tensor&, size_t) { return ++calls; }), "unrepeatable");
}

TEST(MergeBlocker, SkipsAKindOfProbeThatTheModelFailsOn) {
  const auto tame = [](const Tensor& x) {
    return std::ranges::all_of(Values(x), [](double value) { return std::abs(value) <= 1; });
  };
  EXPECT_EQ(Verdict(Twice, tame), "merges");
}

TEST(MergeBlocker, IsNotMisledByAnyOneProbeThatFails) {
  for (int failing = 1; failing <= 40; ++failing) {
    int runs = 0;
    EXPECT_NE(Verdict(Twice, [&](const Tensor&) { return ++runs != failing; }), "unrepeatable")
        << failing;
  }
}

TEST(MergeBlocker, SeesStateThatAFailedProbeHasReset) {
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

TEST(MergeBlocker, SeesStateInAModelThatStopsTakingAnInput) {
  int runs = 0;
  EXPECT_EQ(Verdict(Twice, [&](const Tensor&) { return ++runs == 1; }), "unrepeatable");
}

TEST(MergeBlocker, DoesNotMergeWithoutEvidence) {
  const auto only_ones = [](const Tensor& x) {
    return std::ranges::all_of(Values(x), [](double value) { return value == 1; });
  };
  EXPECT_THAT(Verdict(Twice, only_ones), HasSubstr("no probe could show"));
  EXPECT_THAT(Verdict([](const Tensor&, size_t) { return NAN; }), HasSubstr("no probe could show"));
}

TEST(MergeBlocker, RefusesAnOutputThatGrowsWithTheBatchTwice) {
  Signature signature = RowsSignature();
  EXPECT_EQ(FindBlockerInShapes(signature, 0), std::nullopt);
  signature.outputs = {"output",
                       {{.name = "y", .shape = {Formula::Symbol(0), Formula::Symbol(0)}}}};
  EXPECT_THAT(FindBlockerInShapes(signature, 0), testing::Optional(HasSubstr("[batch, batch]")));
}

}  // namespace
}  // namespace aotiserve
