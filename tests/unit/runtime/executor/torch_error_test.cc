#include "runtime/executor/torch_error.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(ExplainRunError, KeepsOnlyTheFirstLine) {
  EXPECT_EQ(Outcome(ExplainRunError("index out of bounds\nException raised from /src/a.cpp")),
            "INVALID_ARGUMENT: the model failed: index out of bounds");
}

TEST(ExplainRunError, FindsTheCauseThatAnOlderTorchOnlyPrints) {
  EXPECT_EQ(Outcome(ExplainRunError("run_func_(...) API call failed at /src/a.cpp, line 145",
                                    "Error: no such row\nframe #0")),
            "INVALID_ARGUMENT: the model failed: no such row");
}

TEST(PublicLine, HasNoFoldersAndNoControlCharacters) {
  EXPECT_EQ(PublicLine(R"(at "/home/a/b.cpp":3, ../c/d.h, 1/2 of x / y)"),
            R"(at "b.cpp":3, d.h, 1/2 of x / y)");
  EXPECT_EQ(PublicLine("<file:///srv/x/y>"), "<file:y>");
  EXPECT_EQ(PublicLine("\x1b[2J"), R"(\x1b[2J)");
}

TEST(ExplainRunError, BlamesNoRequestForALackOfMemory) {
  EXPECT_TRUE(absl::IsResourceExhausted(ExplainRunError("CUDA out of memory. Tried to allocate")));
}

TEST(ExplainLoadError, TellsAMissingOperatorFromANewerTorch) {
  EXPECT_THAT(
      Outcome(ExplainLoadError("Could not find schema for tensorrt::execute_engine.", "2.11")),
      HasSubstr("op_libraries"));
  EXPECT_THAT(Outcome(ExplainLoadError("Could not find schema for aten::novelty.", "2.11")),
              HasSubstr("export it with torch 2.11 or older"));
}

}  // namespace
}  // namespace aotiserve
