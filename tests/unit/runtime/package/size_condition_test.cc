#include "runtime/package/size_condition.h"

#include <absl/strings/str_split.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

absl::StatusOr<SizeCondition> Parse(std::string_view text) {
  const std::vector<std::string> words = absl::StrSplit(text, ' ', absl::SkipEmpty());
  return SizeCondition::Parse(words);
}

// Input 0 has the size `a` along every axis, and input 1 has `b`.
bool Holds(std::string_view text, int64_t a, int64_t b) {
  return Parse(text).value().Holds([&](size_t input, size_t) { return input == 0 ? a : b; });
}

TEST(SizeCondition, ComputesAsPythonDoes) {
  EXPECT_TRUE(Holds("1.1 0.1 2 * <=", 3, 6));
  EXPECT_FALSE(Holds("1.1 0.1 2 * <=", 3, 7));
  EXPECT_TRUE(Holds("0.0 -5 + 4 % 1.0 ==", 2, 1));
  EXPECT_TRUE(Holds("0.0 -5 + 4 // -1 ==", 2, 0));
  EXPECT_FALSE(Holds("0.0 2 == 1.0 2 == or", 1, 3));
  EXPECT_FALSE(Holds("0.0 1.0 // 1 !=", 0, 0));
}

TEST(SizeCondition, NamesItsInputs) {
  const auto name = [](size_t input) { return std::string(input == 0 ? "x" : "w"); };
  EXPECT_EQ(Parse("1.0 0.0 2 * <=")->Describe(name), "w.0 <= (x.0 * 2)");
}

TEST(SizeCondition, RefusesWhatIsNoSingleFormula) {
  for (const char* text : {"", "1 <", "1 2", "1 2 ^", "x.0 1 <"}) {
    EXPECT_THAT(Parse(text).status().message(), testing::HasSubstr("cannot be read")) << text;
  }
}

}  // namespace
}  // namespace aotiserve
