#include "runtime/signature/naming.h"

#include <gmock/gmock.h>

namespace aotiserve {
namespace {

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

}  // namespace
}  // namespace aotiserve
