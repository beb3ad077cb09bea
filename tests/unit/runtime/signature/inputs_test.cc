// Wrappers as torch 2.12 and older write them, which do not say which dims are shared.
#include "runtime/signature/inputs.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;
using Axes = std::vector<CompiledAxis>;

CompiledAxis UpTo(int64_t max) { return {.min = 2, .max = max}; }

SymbolDefinition Define(std::string symbol, int input, int axis, std::string_view factor = "") {
  const std::string size = absl::StrCat("arg", input, "_1_size_", axis);
  return {std::move(symbol), absl::StrCat(factor, size), size};
}

absl::StatusOr<Signature> Read(const std::vector<Axes>& inputs,
                               std::vector<SymbolDefinition> definitions,
                               const ModelConfig& config = {},
                               std::span<const Declaration> declarations = {}) {
  CallSpec call = {.args = {.kind = Tree::Kind::kTuple}, .kwargs = {.kind = Tree::Kind::kDict}};
  WrapperFacts wrapper = {.definitions = std::move(definitions)};
  for (int i = 0; i < std::ssize(inputs); ++i) {
    call.args.children.push_back({.key = absl::StrCat(i)});
    wrapper.inputs.push_back({.argument = i, .dtype = "int64", .axes = inputs[i], .used = true});
  }
  return ReadInputs(call, &wrapper, declarations, config);
}

// "input_0[batch, 4] input_1[batch]", or the error.
std::string Shapes(const absl::StatusOr<Signature>& signature) {
  if (!signature.ok()) return Outcome(signature);
  return absl::StrJoin(signature->inputs, " ", [&](std::string* out, const TensorSpec& spec) {
    absl::StrAppend(out, spec.name, signature->DescribeShape(spec));
  });
}

TEST(ReadInputs, TiesASilentAxisToTheOneSymbolWithItsBounds) {
  EXPECT_EQ(Shapes(Read({{UpTo(64), UpTo(512)}, {UpTo(512), UpTo(64)}},
                        {Define("s0", 0, 0), Define("s1", 0, 1)})),
            "input_0[batch, input_0.1] input_1[input_0.1, batch]");
}

TEST(ReadInputs, TiesByPositionWhereBoundsAreEqual) {
  EXPECT_EQ(Shapes(Read({{UpTo(64), UpTo(64)}, {UpTo(64), UpTo(64)}},
                        {Define("s0", 0, 0), Define("s1", 0, 1)})),
            "input_0[batch, input_0.1] input_1[batch, input_0.1]");
}

TEST(ReadInputs, ReadsADerivedDimFromItsInverse) {
  const auto signature = Read({{{.min = 8, .max = 64}}}, {Define("s0", 0, 0, "(1.0/4.0)*")});
  ASSERT_EQ(Shapes(signature), "input_0[4*k]");
  EXPECT_EQ(signature->dims[0].bounds, (Interval{1, 16}));
}

TEST(ReadInputs, AsksForAShapeRatherThanGuess) {
  const std::vector<Axes> inputs = {{UpTo(30)}, {{.min = 3, .max = 31}}};
  EXPECT_THAT(Shapes(Read(inputs, {Define("s0", 0, 0)})),
              HasSubstr("give the shapes in the manifest"));
  const ModelConfig config = {.inputs = {{.tensor = "input_0", .shape = {{"j"}}},
                                         {.tensor = "input_1", .shape = {{"j+1"}}}}};
  EXPECT_EQ(Shapes(Read(inputs, {Define("s0", 0, 0)}, config)), "input_0[j] input_1[j+1]");
}

TEST(ReadInputs, NeverWidensWhatWasCompiled) {
  const ModelConfig config = {.dims = {{.dim = "batch", .bounds = {1, 100}}}};
  const auto signature = Read({{{.min = 16, .max = 64}}}, {Define("s0", 0, 0)}, config);
  ASSERT_EQ(Outcome(signature), "OK");
  EXPECT_EQ(signature->dims[0].bounds, (Interval{16, 64}));
  EXPECT_EQ(signature->dims[0].declared, (Interval{1, 100}));
}

TEST(ReadInputs, CompletesChannelsLastStridesFromTheStaticOnes) {
  const auto signature =
      Read({{{.size = 2}, {.size = 3, .stride = 1}, UpTo(50), {.min = 2, .max = 60, .stride = 3}}},
           {Define("s0", 0, 2), Define("s1", 0, 3)});
  ASSERT_EQ(Outcome(signature), "OK");
  std::vector<int64_t> strides;
  for (const Formula& stride : signature->inputs[0].strides) {
    strides.push_back(stride.Evaluate(std::vector<int64_t>{5, 7}));
  }
  EXPECT_THAT(strides, testing::ElementsAre(105, 1, 21, 3));
}

TEST(ReadInputs, RefusesAnExampleThatWasExpanded) {
  EXPECT_THAT(Shapes(Read({{{.size = 2, .stride = 0}, {.size = 3, .stride = 1}}}, {})),
              HasSubstr("example.contiguous()"));
}

// Users' packages hold this text. It must go on meaning the same.
TEST(ReadInputs, ReadsFormatOneOfTheHelpersMetadata) {
  const auto declaration = ReadHelperMetadata(
      R"({"format": 1, "arguments": ["ids"], "dims": {"rows": [2, null]},
          "inputs": [{"leaf": 0, "shape": ["rows", "4"], "range": [0, 99]}]})");
  ASSERT_EQ(Outcome(declaration), "OK");
  const auto signature =
      Read({{UpTo(64), {.size = 4}}}, {Define("s0", 0, 0)}, {}, {&*declaration, 1});
  ASSERT_EQ(Shapes(signature), "ids[rows, 4]");
  EXPECT_EQ(signature->dims[0].bounds, (Interval{2, 64}));
  EXPECT_EQ(signature->inputs[0].range, (Interval{0, 99}));
}

TEST(ReadInputs, TellsATritonConfigsInputsApartByTheirStaticSizes) {
  const auto entry = [](const std::string& name, int64_t size) -> TensorConfig {
    return {.tensor = name,
            .name = name,
            .match_loosely = true,
            .triton_shape = TritonShape{{-1, size}, {-1, size}}};
  };
  EXPECT_EQ(Shapes(Read({{UpTo(64), {.size = 8}}, {UpTo(64), {.size = 3}}}, {Define("s0", 0, 0)},
                        {.inputs = {entry("index", 3), entry("values", 8)}})),
            "values[batch, 8] index[batch, 3]");
}

}  // namespace
}  // namespace aotiserve
