#include "runtime/signature/naming.h"

#include <absl/strings/str_join.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

// Which of `count` outputs a loose name stands for, or -1.
int64_t Match(const std::string& name, size_t count) {
  std::vector<TensorSpec> specs = OrdinalNames("output", count);
  const std::vector<TensorConfig> configs = {{.tensor = name, .match_loosely = true}};
  const auto matched = ApplyConfigs("output", configs, specs);
  return matched.ok() ? std::ranges::find(*matched, configs.data()) - matched->begin() : -1;
}

TEST(Naming, PlacesAnUnknownNameOnlyWhereThereIsNoDoubt) {
  EXPECT_EQ(Match("pixel__values", 1), 0);
  EXPECT_EQ(Match("logits__1", 2), 1);
  EXPECT_EQ(Match("logits", 2), -1);
  EXPECT_EQ(Match("logits__1", 1), -1);
}

struct Described {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string name;
};

// The names that a Triton config's `entries` give to a package's `outputs`, or the error.
std::string Names(const std::vector<Described>& outputs, const std::vector<Described>& entries) {
  std::vector<TensorSpec> specs = OrdinalNames("output", outputs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i].dtype = *ParseDType(outputs[i].dtype);
    for (const int64_t size : outputs[i].shape) {
      specs[i].shape.push_back(size < 0 ? Formula::Symbol(0) : Formula(static_cast<double>(size)));
    }
    specs[i].sources.dtype = specs[i].sources.shape = Source::kProbe;
  }
  std::vector<TensorConfig> configs;
  for (const auto& [dtype, shape, name] : entries) {
    configs.push_back({.origin = "config.pbtxt",
                       .tensor = name,
                       .name = name,
                       .dtype = dtype,
                       .match_loosely = true,
                       .triton_shape = TritonShape{shape, shape}});
  }
  const auto matched = ApplyConfigs("output", configs, specs);
  if (!matched.ok()) return Outcome(matched);
  return absl::StrJoin(specs, " ", [](std::string* out, const auto& spec) { *out += spec.name; });
}

TEST(Naming, PlacesPlainNamesByDTypeAndShapeWhateverTheirOrder) {
  EXPECT_EQ(Names({{"float32", {-1, 4}}, {"int64", {-1, 4}}, {"float32", {-1, 8}}},
                  {{"float32", {-1, 8}, "c"}, {"float32", {-1, 4}, "a"}, {"int64", {-1, 4}, "b"}}),
            "a b c");
  EXPECT_EQ(Names({{"float32", {-1, 4}}, {"float32", {-1}}}, {{"float32", {-1}, "b"}}),
            "output_0 b");
}

TEST(Naming, PlacesAPlainNameOnTheTensorThatTheOtherNamesLeave) {
  EXPECT_EQ(Names({{"int64", {4}}, {"int64", {4}}, {"int64", {4}}},
                  {{"int64", {4}, "c"}, {"int64", {4}, "a__0"}, {"int64", {4}, "output_1"}}),
            "a__0 output_1 c");
  EXPECT_EQ(
      Names({{"int64", {4}}, {"int64", {8}}}, {{"int64", {-1}, "any"}, {"int64", {4}, "four"}}),
      "four any");
}

TEST(Naming, PlacesAPlainNameByItsDTypeIfItsShapeContradictsThePackage) {
  EXPECT_EQ(
      Names({{"float32", {4}}, {"int64", {4}}}, {{"int64", {1, 4}, "b"}, {"float32", {1, 4}, "a"}}),
      "a b");
}

TEST(Naming, NeverPlacesPlainNamesByTheirOrder) {
  const std::vector<Described> entries = {{"int64", {4}, "ids"}, {"int64", {4}, "mask"}};
  EXPECT_THAT(
      Names({{"bool", {4}}, {"int64", {4}}, {"int64", {-1}}}, entries),
      HasSubstr(R"(write "ids__1" for output "output_1", or "ids__2" for output "output_2")"));
  // Both fit the first tensor, and neither fits the second.
  EXPECT_THAT(Names({{"int64", {4}}, {"int64", {8}}}, entries), HasSubstr("do not tell which"));
  EXPECT_THAT(Names({{"int64", {4}}}, entries), HasSubstr(R"(there is no output "mask")"));
}

TEST(Naming, SpeaksOfNoManifestWhenAConfigHasTheWrongDType) {
  EXPECT_EQ(Names({{"int64", {4}}}, {{"int32", {4}, "ids"}}),
            R"(INVALID_ARGUMENT: config.pbtxt: output "output_0" is int64 in the package, but is )"
            "declared as int32; nothing is ever cast");
}

}  // namespace
}  // namespace aotiserve
