#include "runtime/serving/pipeline/pipeline_wiring.h"

#include <absl/strings/str_join.h>

#include "tests/unit/declared.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kTokenizer = R"(
    inputs: {text: {dtype: string, shape: [n]}, mode: {dtype: int8, shape: [], default: 1}},
    outputs: {ids: {dtype: int64, shape: [n, length]}, count: {dtype: int64, shape: [n]}})";

// The tokenizer is step a. Step b takes `inputs`.
absl::StatusOr<PipelineWiring> Wire(std::string_view pipeline, std::string_view inputs) {
  const Signature a = Declare(kTokenizer).value().signature;
  const Signature b = Declare(absl::StrCat("dims: {rows: [1, 8]}, inputs: ", inputs,
                                           ", outputs: {y: {dtype: float32, shape: [rows, 4]}}"))
                          .value()
                          .signature;
  return WirePipeline(Entry(pipeline), std::array{&a, &b});
}

constexpr const char* kIds = "{ids: {dtype: int64, shape: [rows, -1]}}";
constexpr const char* kTokens = "{tokens: {dtype: int64, shape: [rows, -1]}}";

std::string Describe(const Signature& signature, const TensorSpecs& specs) {
  return absl::StrJoin(specs, " ", [&](std::string* out, const TensorSpec& spec) {
    absl::StrAppend(out, spec.name, signature.DescribeShape(spec), spec.fallback ? "?" : "");
  });
}

TEST(PipelineWiring, TakesWhatNoStepSuppliesAndCarriesDimsAndBoundsThrough) {
  const Signature signature =
      Wire("steps: [a, b]",
           "{scale: {dtype: float32, shape: [rows]}, ids: {dtype: int64, shape: [rows, -1]}}")
          .value()
          .signature;
  EXPECT_EQ(Describe(signature, signature.inputs), "text[n] mode[]? scale[n]");
  EXPECT_EQ(Describe(signature, signature.outputs), "y[n, 4]");
  EXPECT_EQ(signature.dims.at(0).Accepted(), (Interval{1, 8}));
}

TEST(PipelineWiring, FollowsRenamesAndTheListedInputsAndOutputs) {
  const Signature signature = Wire(R"(inputs: [line], outputs: [y, tokens],
      steps: [{model: a, inputs: {text: line}, outputs: {ids: tokens}}, b])",
                                   kTokens)
                                  .value()
                                  .signature;
  EXPECT_EQ(Describe(signature, signature.inputs), "line[n]");
  EXPECT_EQ(Describe(signature, signature.outputs), "y[n, 4] tokens[n, ?]");
}

TEST(PipelineWiring, NamesBothEndsOfAWireThatDoesNotFit) {
  EXPECT_THAT(
      Outcome(Wire("steps: [a, b]", "{ids: {dtype: int32, shape: [rows, 9]}}")),
      HasSubstr(
          R"(step "b": its input "ids" is int32[rows, 9], but output "ids" of step "a" is int64[n, ?])"));
  EXPECT_THAT(Outcome(Wire("steps: [a, b]", "{ids: {dtype: int64, shape: [rows]}}")),
              HasSubstr("is int64[rows], but"));
  EXPECT_THAT(
      Outcome(Wire("steps: [a, b]",
                   "{count: {dtype: int64, shape: [9]}, ids: {dtype: int64, shape: [rows, 1]}}")),
      HasSubstr("where rows is 1..8"));
}

TEST(PipelineWiring, FindsAWireWithAWrongName) {
  EXPECT_THAT(
      Outcome(Wire("steps: [a, b]", kTokens)),
      HasSubstr(
          R"(none of its outputs is used; callers must send "tokens", while no step takes "ids")"));
  EXPECT_THAT(Wire("steps: [a, b], outputs: [y, count]", kTokens).value().signature.warnings,
              ElementsAre(HasSubstr(R"(`inputs: {"tokens": "ids"}`)")));
  EXPECT_THAT(Outcome(Wire("steps: [a, b], inputs: [text]", kTokens)),
              HasSubstr(R"(its input "tokens" is missing)"));
  EXPECT_THAT(Outcome(Wire("steps: [a, {model: b, inputs: {id: x}}]", kIds)),
              HasSubstr(R"(there is no input "id")"));
  EXPECT_THAT(Outcome(Wire("steps: [a, b], outputs: [text]", kIds)),
              HasSubstr(R"(no step gives the output "text")"));
  EXPECT_THAT(Outcome(Wire("steps: [a, {model: b, lengths: ids}]", kIds)),
              HasSubstr("one integer for each row"));
}

}  // namespace
}  // namespace aotiserve
