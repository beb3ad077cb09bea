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

TEST(CheckCpu, RefusesBFloat16ProductsWithoutTheirInstructions) {
  const BuiltFor built_for = {.device = "cpu", .multiplies_bfloat16 = true};
  EXPECT_THAT(Outcome(CheckCpu(built_for, {"x86_64", {"avx512f"}})), HasSubstr("in bfloat16"));
  EXPECT_EQ(Outcome(CheckCpu(built_for, {"x86_64", {"avx512_bf16"}})), "OK");
  EXPECT_EQ(Outcome(CheckCpu(built_for, {"x86_64", {"amx_bf16"}})), "OK");
}

TEST(CheckCpu, AcceptsWhatAPackageDoesNotState) {
  EXPECT_EQ(Outcome(CheckCpu({.device = "cpu"}, {"x86_64", {}})), "OK");
}

TEST(CheckCpu, ChecksTheHostCodeOfACudaPackage) {
  EXPECT_THAT(Outcome(CheckCpu({.device = "cuda", .cpu_isa = "AVX512"}, {"x86_64", {"avx2"}})),
              HasSubstr("AVX512"));
}

}  // namespace
}  // namespace aotiserve
