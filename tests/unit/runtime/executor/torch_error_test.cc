#include "runtime/executor/torch_error.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(ExplainRunError, KeepsOnlyTheFirstLine) {
  EXPECT_EQ(Outcome(ExplainRunError("index out of bounds\nException raised from /src/a.cpp")),
            "INVALID_ARGUMENT: the model failed: index out of bounds");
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
