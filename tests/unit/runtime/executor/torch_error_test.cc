#include "runtime/executor/torch_error.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(ExplainRunError, KeepsOnlyTheFirstLine) {
  EXPECT_EQ(
      Outcome(ExplainRunError("index out of bounds\nException raised from /src/a.cpp").ToStatus()),
      "INVALID_ARGUMENT: the model failed: index out of bounds");
}

TEST(ExplainRunError, FindsTheCauseThatAnOlderTorchOnlyPrints) {
  EXPECT_EQ(Outcome(ExplainRunError("run_func_(...) API call failed at /src/a.cpp, line 145",
                                    "Error: no such row\nframe #0")
                        .ToStatus()),
            "INVALID_ARGUMENT: the model failed: no such row");
}

TEST(PublicLine, HasNoFoldersAndNoControlCharacters) {
  EXPECT_EQ(PublicLine(R"(at "/home/a/b.cpp":3, ../c/d.h, 1/2 of x / y)"),
            R"(at "b.cpp":3, d.h, 1/2 of x / y)");
  EXPECT_EQ(PublicLine("<file:///srv/x/y>"), "<file:y>");
  EXPECT_EQ(PublicLine("\x1b[2J"), R"(\x1b[2J)");
}

TEST(ExplainRunError, BlamesNoRequestForALackOfMemory) {
  EXPECT_EQ(ExplainRunError("CUDA out of memory. Tried to").kind, Failure::Kind::kOutOfMemory);
}

TEST(SafeValuesIn, ReadsOnlyAConstantBound) {
  EXPECT_EQ(SafeValuesIn("`index out of bounds: 0 <= tl.broadcast_to(tmp4, [X]) < 100` failed."),
            (Interval{0, 99}));
  EXPECT_EQ(ExplainRunError("index out of bounds: 0 <= tmp4 < 100L").safe_values,
            (Interval{0, 99}));
  EXPECT_EQ(SafeValuesIn("index out of bounds: 0 <= tmp4 < ks0"), kEveryInteger);
  EXPECT_EQ(SafeValuesIn("index out of bounds: 0 <= tmp4 < 4L*ks0"), kEveryInteger);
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
