#include "runtime/package/platform.h"

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(CheckCpu, NamesTheInstructionsThatAreMissing) {
  const BuiltFor built_for = {.device = "cpu", .machine = "x86_64", .cpu_isa = "AVX512 AMX_TILE"};
  EXPECT_THAT(Outcome(CheckCpu(built_for, {"x86_64", {"avx2"}})), HasSubstr("AVX512"));
  EXPECT_THAT(Outcome(CheckCpu(built_for, {"x86_64", {"avx512f"}})), HasSubstr("AMX_TILE"));
  EXPECT_EQ(Outcome(CheckCpu(built_for, {"x86_64", {"avx512f", "amx_tile"}})), "OK");
}

TEST(CheckCpu, AcceptsWhatAPackageDoesNotState) {
  EXPECT_EQ(Outcome(CheckCpu({.device = "cpu"}, {"x86_64", {}})), "OK");
  EXPECT_EQ(Outcome(CheckCpu({.device = "cuda", .cpu_isa = "AVX512"}, {"x86_64", {}})), "OK");
}

TEST(CheckGpu, RunsCubinsOnlyWithinTheirGeneration) {
  const BuiltFor cubins = {.compute_capability = 86, .cubins_only = true};
  EXPECT_EQ(Outcome(CheckGpu(cubins, 89)), "OK");
  EXPECT_THAT(Outcome(CheckGpu(cubins, 80)), HasSubstr("sm_86, but this GPU is sm_80"));
  EXPECT_THAT(Outcome(CheckGpu(cubins, 90)), HasSubstr("sm_86, but this GPU is sm_90"));
  EXPECT_EQ(Outcome(CheckGpu({.compute_capability = 86}, 90)), "OK");
}

}  // namespace
}  // namespace aotiserve
