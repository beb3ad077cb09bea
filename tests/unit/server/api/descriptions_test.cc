#include "server/api/descriptions.h"

#include <nlohmann/json.hpp>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

// Of a model that merges up to 8 rows, with an input and an output of these shapes.
nlohmann::json ConfigOf(const std::vector<Formula>& input, const std::vector<Formula>& output) {
  ModelDescription model = {.info = {.max_batch_size = 8},
                            .signature = RowsSignature(Dim::Role::kRows)};
  model.signature.inputs = {"input", {{.name = "x", .shape = input}}};
  model.signature.outputs = {"output", {{.name = "y", .shape = output}}};
  model.triton_input_shapes = {model.signature.inputs[0].StaticShape()};
  model.triton_output_shapes = {model.signature.outputs[0].StaticShape()};
  return nlohmann::json::parse(ModelConfigJson(model));
}

TEST(ModelConfigJson, ReportsABatchOnlyIfItIsDimZeroOfEveryTensor) {
  const Formula rows = Formula::Symbol(0);
  const Formula four(4);
  const nlohmann::json leading = ConfigOf({rows, four}, {rows});
  EXPECT_EQ(leading["max_batch_size"], 8);
  EXPECT_EQ(leading["input"][0]["dims"].dump(), "[4]");

  const nlohmann::json second = ConfigOf({four, rows}, {rows});
  EXPECT_EQ(second["max_batch_size"], 0);
  EXPECT_EQ(second["input"][0]["dims"].dump(), "[4,-1]");
  EXPECT_EQ(second["output"][0]["dims"].dump(), "[-1]");
  EXPECT_FALSE(second.contains("dynamic_batching"));

  EXPECT_EQ(ConfigOf({rows}, {})["max_batch_size"], 0);
  EXPECT_EQ(ConfigOf({rows}, {Formula::Symbol(1), rows})["max_batch_size"], 0);
}

}  // namespace
}  // namespace aotiserve
