#include "runtime/lifecycle/signature_change.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

const Formula kBatch = Formula::Symbol(0);
const Formula kLength = Formula::Symbol(1);

// A model that a test edits.
struct Model {
  ModelConfig config;
  std::vector<Dim> dims = {{.name = "batch", .bounds = {1, 64}},
                           {.name = "length", .bounds = {1, 100}}};
  std::vector<TensorSpec> inputs = {
      {.name = "ids", .aliases = {"input__0"}, .dtype = DType::kInt64, .shape = {kBatch, kLength}},
      {.name = "x", .aliases = {"input__1"}, .shape = {kBatch, Formula(4)}}};
  std::vector<TensorSpec> outputs = {
      {.name = "y", .aliases = {"output__0"}, .shape = {kBatch, Formula(8)}}};
  Tree result;

  Signature Sign() const {
    return {.dims = dims,
            .inputs = {"input", inputs},
            .outputs = {"output", outputs},
            .result = result};
  }
};

using Edit = std::function<void(Model&)>;

Model Edited(const Edit& edit) {
  Model model;
  edit(model);
  return model;
}

std::string Compare(const Model& before, const Model& after) {
  return Outcome(CheckSameInterface({before.config, before.Sign()}, {after.config, after.Sign()}));
}

void Rename(TensorSpec& spec, const std::string& name) {
  spec.aliases.push_back(std::exchange(spec.name, name));
}

// As `dims: {length: [min, max]}` does to a package that takes `compiled`.
Model WithDeclaredLength(Interval declared, Interval compiled = {1, 100}) {
  Model model = {.config = {.dims = {{.dim = "length", .bounds = declared}}}};
  model.dims[1] = {
      .name = "length",
      .bounds = {std::max(declared.min, compiled.min), std::min(declared.max, compiled.max)},
      .declared = declared,
      .declared_by = Source::kManifest};
  return model;
}

TEST(SignatureChange, NamesWhatWouldBreakACaller) {
  const std::vector<std::pair<Edit, std::string>> cases = {
      {[](Model& m) { m.inputs.pop_back(); }, R"(input "x" is gone)"},
      {[](Model& m) { m.inputs.push_back({.name = "mask"}); }, R"(input "mask" is new)"},
      {[](Model& m) { m.inputs[1].name = "z"; }, R"(no longer has the name "x")"},
      {[](Model& m) { std::swap(m.inputs[0].name, m.inputs[1].name); }, R"("ids" has moved)"},
      {[](Model& m) { m.inputs[1].dtype = DType::kFloat16; }, "was float32, and is now float16"},
      {[](Model& m) { m.inputs[1].shape.pop_back(); }, "had shape [batch, 4], and now has [batch]"},
      {[](Model& m) { m.inputs[1].shape[1] = Formula(5); }, "and now has [batch, 5]"},
      {[](Model& m) { m.inputs[1].shape[0] = Formula(1); }, "and now has [1, 4]"},
      {[](Model& m) { m.inputs[0].range = {0, 99}; }, "took any value, and now takes 0..99"},
      {[](Model& m) { m.dims[0].bounds.min = 2; }, "(batch) must be 2..64"},
      {[](Model& m) { m.dims[1].bounds.max = 99; }, "[1, 100], but dim 1 (length) must be 1..99"},
      {[](Model& m) { m.inputs[0].shape[1] = Formula(3) * kLength - Formula(2); }, "needs a whole"},
      {[](Model& m) { m.inputs[0].shape[1] = kBatch; }, "dim 1 (batch) must be 2"},
      {[](Model& m) { m.outputs.push_back({.name = "z"}); }, R"(output "z" is new)"},
      {[](Model& m) { Rename(m.outputs[0], "z"); }, R"(output "y" is now named "z")"},
      {[](Model& m) { m.outputs[0].dtype = DType::kFloat64; }, "is now float64"},
      {[](Model& m) { m.outputs[0].shape[1] = Formula(9); }, "and now has [batch, 9]"},
      {[](Model& m) { m.outputs[0].shape[1] = kLength; }, "and now has [batch, length]"},
      {[](Model& m) { m.outputs[0].shape[1] = Formula::Symbol(kUnknownDim); }, "[batch, ?]"},
      {[](Model& m) { m.outputs[0].shape[0] = kLength; }, "and now has [length, 8]"},
      {[](Model& m) { m.outputs[0].leaf = 1; }, "another structure"},
      {[](Model& m) { m.result = {.kind = Tree::Kind::kTuple, .children = {{}}}; },
       "another structure"},
  };
  for (const auto& [edit, complaint] : cases) {
    EXPECT_THAT(Compare({}, Edited(edit)), HasSubstr(complaint));
  }
}

TEST(SignatureChange, IsNoneWhereEveryCallerKeepsWorking) {
  const std::vector<Edit> edits = {
      [](Model&) {},
      [](Model& m) { m.dims[1].bounds.max = 512; },
      [](Model& m) { Rename(m.inputs[1], "features"); },
      [](Model& m) {
        m.dims[0] = {.name = "rows", .bounds = {32, 32}, .widened = Interval{1, INT64_MAX}};
      },
      [](Model& m) {
        m.dims.push_back({.name = "width", .bounds = {1, 16}});
        m.inputs[1].shape[1] = Formula::Symbol(2);
        m.outputs[0].shape[1] = Formula(2) * Formula::Symbol(2);
      },
      [](Model& m) {
        m.dims = {{.name = "s0", .bounds = {1, 100}}, {.name = "s1", .bounds = {1, 64}}};
        m.inputs[0].shape = {Formula::Symbol(1), Formula::Symbol(0)};
        m.inputs[1].shape[0] = m.outputs[0].shape[0] = Formula::Symbol(1);
      },
  };
  for (size_t i = 0; i < edits.size(); ++i) EXPECT_EQ(Compare({}, Edited(edits[i])), "OK") << i;
}

TEST(SignatureChange, CountsTheEndOfSplittingAndANarrowerRangeButNotAWiderOne) {
  const Model split = Edited([](Model& m) { m.dims[0].widened = {1, INT64_MAX}; });
  EXPECT_EQ(Compare(split, split), "OK");
  EXPECT_THAT(Compare(split, {}), HasSubstr("(batch) must be 1..64"));
  EXPECT_EQ(Compare(split, Edited([](Model& m) { m.config.batching.enabled = false; })), "OK");

  const Model few = Edited([](Model& m) { m.inputs[0].range = {0, 9}; });
  const Model many = Edited([](Model& m) { m.inputs[0].range = {0, 99}; });
  EXPECT_EQ(Compare(few, many), "OK");
  EXPECT_THAT(Compare(many, few), HasSubstr("took 0..99, and now takes 0..9"));
}

TEST(SignatureChange, IsNoneForTheNarrowingThatTheManifestAsksFor) {
  EXPECT_EQ(Compare({}, Edited([](Model& m) {
                      m.inputs[0].range = {0, 99};
                      m.inputs[0].sources.range = Source::kManifest;
                    })),
            "OK");
  EXPECT_EQ(Compare({}, WithDeclaredLength({2, 50})), "OK");
  EXPECT_THAT(Compare({}, WithDeclaredLength({2, 50}, {1, 40})), HasSubstr("must be 2..40"));

  // Probes see one length only, so they take the output's size for a static one.
  Model fixed = WithDeclaredLength({8, 8});
  const Model before = Edited([](Model& m) { m.outputs[0].shape[1] = kLength; });
  EXPECT_EQ(Compare(before, fixed), "OK");
  fixed.outputs[0].shape[1] = Formula(9);
  EXPECT_THAT(Compare({}, fixed), HasSubstr("and now has [batch, 9]"));
}

TEST(SignatureChange, IsNoneForTheRenamingThatTheManifestAsksFor) {
  const auto named = [](const std::string& input, const std::string& output) {
    Model model = {.config = {.inputs = {{.tensor = "x", .name = input}},
                              .outputs = {{.tensor = "y", .name = output}}}};
    Rename(model.inputs[1], input);
    Rename(model.outputs[0], output);
    return model;
  };
  EXPECT_EQ(Compare({}, named("a", "b")), "OK");
  EXPECT_EQ(Compare(named("a", "b"), named("c", "d")), "OK");
  EXPECT_EQ(Compare(named("a", "b"), {}), "OK");

  Model other = named("c", "d");
  other.inputs[0].name = "tokens";
  EXPECT_THAT(Compare(named("a", "b"), other), HasSubstr(R"(no longer has the name "ids")"));
}

}  // namespace
}  // namespace aotiserve
