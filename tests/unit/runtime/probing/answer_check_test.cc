#include "runtime/probing/answer_check.h"

#include <cmath>

#include "tests/unit/fake_executor.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

using Flaw = std::function<double(const Shape& run, double right)>;

// The identity, for a request in which every element is `value`.
KnownAnswer Answer(int64_t rows, int64_t length, double value, double margin = 0) {
  const Tensor x = Rows(rows, length, value).tensors[0];
  return {{{0, x}}, {{0, {x, /*typical_size=*/1, margin}}}};
}

class AnswerCheckTest : public testing::Test {
 protected:
  AnswerCheckTest() { Serve(RowsSignature(Dim::Role::kRows, Dim::Role::kPadded)); }

  void Serve(const Signature& signature) {
    verdict = {
        .compiled = signature, .batched = signature, .accepted = signature, .max_batch_size = 64};
  }

  // What the check says of an identity whose every element `flaw` may change.
  std::string Check(const Flaw& flaw = [](const Shape&, double right) { return right; }) {
    FakeExecutor executor([&](const Tensor& x) -> FailureOr<Tensor> {
      runs.push_back(x.shape);
      return Tensor::Generate(x.dtype, x.shape, [&](size_t i) { return flaw(x.shape, x.At(i)); });
    });
    AnswerCheck check(answers, verdict, max_batch_tokens, Tolerance());
    const absl::Status status = check.Check(executor, "on cuda:1");
    return status.ok() ? check.Describe() : Outcome(status);
  }

  KnownAnswers answers = {Answer(1, 1, 3), Answer(2, 5, 7)};
  ProbeVerdict verdict;
  int64_t max_batch_tokens = INT64_MAX;
  std::vector<Shape> runs;
};

TEST_F(AnswerCheckTest, RunsTheSmallestAloneAndThenAllTogether) {
  EXPECT_THAT(Check(), HasSubstr("2 of 2 pass (alone, merged, padded)"));
  EXPECT_THAT(runs, ElementsAre(Shape{1, 1}, Shape{3, 5}));
}

TEST_F(AnswerCheckTest, MergesAnAnswerWithItselfIfNoOtherFits) {
  Serve(RowsSignature(Dim::Role::kRows));
  EXPECT_THAT(Check(), HasSubstr("2 of 2 pass (merged, alone)"));
  EXPECT_THAT(runs, ElementsAre(Shape{2, 1}, Shape{1, 1}, Shape{2, 5}));
}

TEST_F(AnswerCheckTest, MergesNothingForAModelThatDoesNot) {
  Serve(RowsSignature());
  Check();
  EXPECT_THAT(runs, ElementsAre(Shape{1, 1}, Shape{2, 5}));
}

TEST_F(AnswerCheckTest, MergesOnlyWithinTheLimits) {
  max_batch_tokens = 10;
  Check();
  EXPECT_THAT(runs, ElementsAre(Shape{2, 1}, Shape{1, 1}, Shape{2, 5}));
}

TEST_F(AnswerCheckTest, RunsABatchBothPlainlyAndAtItsGraphsSize) {
  verdict.batched.graph_sizes = {{4, 16}};
  EXPECT_THAT(Check([](const Shape& run, double right) { return run[1] == 16 ? 0 : right; }),
              HasSubstr("when it runs alone and padded and from a CUDA graph"));
  EXPECT_THAT(runs, ElementsAre(Shape{1, 1}, Shape{4, 16}));
}

TEST_F(AnswerCheckTest, NamesTheDeviceThePathAndTheDifference) {
  EXPECT_THAT(Check([](const Shape& run, double right) { return run[0] > 1 ? right + 1 : right; }),
              AllOf(HasSubstr("DATA_LOSS"), HasSubstr("on cuda:1, when it runs merged and padded"),
                    HasSubstr(R"(output "y" differs from eager PyTorch's, by 0.25 of its size)")));
  EXPECT_THAT(Check([](const Shape&, double) { return NAN; }), HasSubstr("by NaN or infinity"));
}

TEST_F(AnswerCheckTest, AllowsTheMarginThatTheExportMeasured) {
  const Flaw coarse = [](const Shape&, double right) { return right * 1.05; };
  EXPECT_THAT(Check(coarse), HasSubstr("is wrong"));
  answers = {Answer(1, 1, 3, /*margin=*/0.1)};
  EXPECT_THAT(Check(coarse), HasSubstr("1 of 1 pass"));
}

TEST_F(AnswerCheckTest, LeavesOutWhatTheManifestRulesOut) {
  verdict.accepted.dims[1].bounds.min = 2;
  EXPECT_THAT(Check(), HasSubstr("1 of 2 pass"));
}

TEST_F(AnswerCheckTest, CostsAStockPackageNothing) {
  answers.clear();
  EXPECT_EQ(Check(), "");
  EXPECT_THAT(runs, testing::IsEmpty());
}

}  // namespace
}  // namespace aotiserve
