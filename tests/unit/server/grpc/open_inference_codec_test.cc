#include "server/grpc/open_inference_codec.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;

// Of a model that merges up to 8 rows, with an input and an output of these shapes.
inference::ModelConfig ConfigOf(const std::vector<Formula>& input,
                                const std::vector<Formula>& output) {
  ModelDescription model = {.info = {.max_batch_size = 8},
                            .signature = RowsSignature(Dim::Role::kRows)};
  model.signature.inputs = {"input", {{.name = "x", .shape = input}}};
  model.signature.outputs = {"output", {{.name = "y", .shape = output}}};
  model.triton_input_shapes = {model.signature.inputs[0].StaticShape()};
  model.triton_output_shapes = {model.signature.outputs[0].StaticShape()};
  inference::ModelConfig config;
  EncodeConfig(model, config);
  return config;
}

TEST(EncodeConfig, ReportsABatchOnlyIfItIsDimZeroOfEveryTensor) {
  const Formula rows = Formula::Symbol(0);
  const Formula four(4);
  const inference::ModelConfig leading = ConfigOf({rows, four}, {rows});
  EXPECT_EQ(leading.max_batch_size(), 8);
  EXPECT_THAT(leading.input(0).dims(), ElementsAre(4));

  const inference::ModelConfig second = ConfigOf({four, rows}, {rows});
  EXPECT_EQ(second.max_batch_size(), 0);
  EXPECT_THAT(second.input(0).dims(), ElementsAre(4, -1));
  EXPECT_THAT(second.output(0).dims(), ElementsAre(-1));
  EXPECT_FALSE(second.has_dynamic_batching());

  EXPECT_EQ(ConfigOf({rows}, {}).max_batch_size(), 0);
  EXPECT_EQ(ConfigOf({rows}, {Formula::Symbol(1), rows}).max_batch_size(), 0);
}

}  // namespace
}  // namespace aotiserve
