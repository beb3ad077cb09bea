#include "runtime/package/call_spec.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kLeaf = R"({"type": null, "context": null, "children_spec": []})";

std::string Node(std::string_view type, std::string_view context,
                 const std::vector<std::string_view>& children) {
  return absl::StrCat(R"({"type": ")", type, R"(", "context": ")", context,
                      R"(", "children_spec": [)", absl::StrJoin(children, ", "), "]}");
}

absl::StatusOr<CallSpec> ParseResult(std::string_view result) {
  const std::string call =
      Node("builtins.tuple", "null",
           {Node("builtins.tuple", "null", {}), Node("builtins.dict", "[]", {})});
  return ParseCallSpec(absl::StrCat("[1, ", call, "]"), absl::StrCat("[1, ", result, "]"));
}

TEST(CallSpec, TakesKeysFromAHuggingFaceOutput) {
  const auto call =
      ParseResult(Node("transformers.Output", R"([\"loss\", \"logits\"])", {kLeaf, kLeaf}));
  ASSERT_EQ(Outcome(call), "OK");
  EXPECT_THAT(LeafPaths(call->result), ElementsAre(ElementsAre("loss"), ElementsAre("logits")));
}

TEST(CallSpec, FallsBackToPositionsInAnUnknownContainer) {
  const auto call = ParseResult(Node("mine.Box", "anything", {kLeaf, kLeaf}));
  ASSERT_EQ(Outcome(call), "OK");
  EXPECT_THAT(LeafPaths(call->result), ElementsAre(ElementsAre("0"), ElementsAre("1")));
}

TEST(CallSpec, LimitsNesting) {
  std::string nested(kLeaf);
  for (int depth = 1; depth <= 1000; ++depth) {
    nested = Node("builtins.list", "null", {nested});
    if (depth == kDeepestNesting) {
      EXPECT_EQ(Outcome(ParseResult(nested)), "OK");
    }
  }
  EXPECT_THAT(Outcome(ParseResult(nested)), HasSubstr("32"));
}

TEST(CallSpec, RefusesWhatIsNoSpec) {
  EXPECT_FALSE(ParseCallSpec("", "").ok());
  EXPECT_FALSE(ParseResult("7").ok());
}

}  // namespace
}  // namespace aotiserve
