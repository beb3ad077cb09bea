#include "runtime/package/reductions.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

namespace aotiserve {
namespace {

std::string SelectionInCall(std::string_view call) {
  ReductionReader reader;
  Reductions found;
  reader.ReadWrapperLine("const int64_t int_array_4[] = {s23, s27, 8L};", found);
  reader.ReadWrapperLine(
      "CHECK(aoti_torch_empty_strided(3, int_array_4, int_array_5, &buf1_handle));", found);
  reader.ReadWrapperLine("auto buf2 = std::move(buf1);  // reuse", found);
  reader.ReadWrapperLine(call, found);
  return found.selection;
}

Reductions InKernel(std::string_view name, std::string_view start, std::string_view end) {
  Reductions found;
  ReadKernelReductions(
      absl::StrCat("extern \"C\"  void  ", name, "(float* out_ptr0,\n",
                   "for(int64_t x0=0; x0<static_cast<int64_t>(ks0); x0+=1)\n", " float tmp_acc0 = ",
                   start, ";\n", "for(int64_t x1=0; x1<static_cast<int64_t>(", end, "); x1+=1)\n"),
      "", found);
  return found;
}

TEST(Reductions, FindsALibraryCallUnlessItsAxisIsStatic) {
  EXPECT_EQ(SelectionInCall("aoti_torch_cpu_topk(buf2, 3L, 1L, 1, 1, &a, &b)"), "topk");
  EXPECT_EQ(SelectionInCall("aoti_torch_cpu_sort_stable(buf2, &var_0, -2L, 0, &a, &b)"), "sort");
  EXPECT_EQ(SelectionInCall("aoti_torch_cpu_topk(buf2, 3L, 2L, 1, 1, &a, &b)"), "");
  EXPECT_EQ(SelectionInCall("aoti_torch_cuda_topk(buf9, 3L, 2L, 1, 1, &a, &b)"), "topk");
  EXPECT_EQ(SelectionInCall("call_triton_red_fused_amax_embedding_0(buf2, s27)"), "amax");
  EXPECT_EQ(SelectionInCall("call_triton_red_fused__softmax_clamp_min_0(buf2, s27)"), "");
}

TEST(Reductions, FindsAKernelThatSelectsAlongADynamicSize) {
  constexpr std::string_view kLowest = "-std::numeric_limits<float>::infinity()";
  EXPECT_EQ(InKernel("cpp_fused_amax_embedding_0", kLowest, "ks1").selection, "amax");
  EXPECT_EQ(InKernel("cpp_fused_amax_embedding_0", kLowest, "8L").selection, "");
  EXPECT_EQ(InKernel("cpp_fused__softmax_0", kLowest, "ks1").selection, "");
  EXPECT_EQ(InKernel("cpp_fused_amax_sum_0", "0", "ks1").selection, "");
}

TEST(Reductions, FindsASumAlongADynamicSize) {
  EXPECT_TRUE(InKernel("cpp_fused_sum_0", "0", "ks1").sums);
  EXPECT_FALSE(InKernel("cpp_fused_sum_0", "0", "8L").sums);
}

}  // namespace
}  // namespace aotiserve
