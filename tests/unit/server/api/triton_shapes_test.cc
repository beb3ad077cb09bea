#include "server/api/triton_shapes.h"

#include <gmock/gmock.h>

namespace aotiserve {
namespace {

// The model takes x as [batch, length, 4].
const TensorSpecs kSpecs("input",
                         {{.name = "x",
                           .aliases = {"ARGS[0]"},
                           .shape = {Formula::Symbol(0), Formula::Symbol(1), Formula(4)}}});

std::vector<TensorConfig> Config(TritonShape shape) {
  return {{.origin = "config.pbtxt", .tensor = "x", .triton_shape = std::move(shape)}};
}

Shape ToModel(const TritonShapes& shapes, std::string name, Shape shape) {
  NamedTensor input = {std::move(name), {.shape = std::move(shape)}};
  shapes.ToModel({&input, 1});
  return input.tensor.shape;
}

TEST(TritonShapes, CarriesTheFreeSizesOverInOrderUnderAnyOfATensorsNames) {
  const std::vector<TensorConfig> config = Config({{-1, 2, -1, 2}, {-1, -1, 4}});
  const TritonShapes shapes(config, kSpecs);
  EXPECT_EQ(ToModel(shapes, "ARGS[0]", {3, 2, 7, 2}), (Shape{3, 7, 4}));
  EXPECT_EQ(shapes.ToClient(0, {3, 7, 4}), (Shape{3, 2, 7, 2}));
  EXPECT_EQ(ToModel(shapes, "x", {3, 5, 7, 2}), (Shape{3, 5, 7, 2}));
  EXPECT_EQ(ToModel(shapes, "y", {3, 2, 7, 2}), (Shape{3, 2, 7, 2}));
}

TEST(TritonShapes, FollowsThePackageWhereTheConfigContradictsIt) {
  const std::vector<TensorConfig> config = Config({{-1, -1, 2, 3}, {-1, -1, 6}});
  const TritonShapes shapes(config, kSpecs);
  EXPECT_EQ(ToModel(shapes, "x", {1, 1, 2, 3}), (Shape{1, 1, 2, 3}));
  std::vector<std::string> warnings;
  shapes.Warn(warnings);
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("is reshaped to [-1, -1, 6]")));
}

}  // namespace
}  // namespace aotiserve
