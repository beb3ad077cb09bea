#include "runtime/executor/gpus.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(VisibleGpus, ShowsTheChosenGpuUnderThePackagesNumber) {
  EXPECT_EQ(VisibleGpus(/*index=*/2, /*alias=*/0, /*count=*/4, "").value(), "2");
  EXPECT_EQ(VisibleGpus(/*index=*/0, /*alias=*/2, /*count=*/4, "").value(), "2,1,0");
  EXPECT_EQ(VisibleGpus(/*index=*/1, /*alias=*/0, /*count=*/2, "GPU-a,GPU-b").value(), "GPU-b");
}

TEST(VisibleGpus, ExplainsANumberThatNoGpuHas) {
  EXPECT_THAT(Outcome(VisibleGpus(2, 0, 2, "")), HasSubstr("there is no cuda:2"));
  EXPECT_THAT(Outcome(VisibleGpus(0, 3, 2, "")), HasSubstr("it was exported on cuda:3"));
}

}  // namespace
}  // namespace aotiserve
