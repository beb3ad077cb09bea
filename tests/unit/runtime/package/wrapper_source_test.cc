#include "runtime/package/wrapper_source.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

namespace aotiserve {
namespace {

// The lines that matter of a wrapper with one input and one buffer, whose model is `body`.
WrapperFacts Read(std::string_view body) {
  const std::string source = absl::StrCat(R"source(
AOTInductorModel::AOTInductorModel(Constants constants)
    : AOTInductorModelBase(1, 1, 1, device, folder, true) {
    inputs_info_[0].name = "arg1_1";
    constants_info_[0].name = "cache_k";
    constants_info_[0].original_fqn = "cache.k";
    in_spec_ = R"(in)";
    out_spec_ =
    R"(a long )"
    R"( one)"
    ;
}
static void check_input_0(Handles handles) {
    int32_t arg1_1_expected_dtype = aoti_torch_dtype_int64();
    if (arg1_1_size[0] < 2) {
    }
    if (arg1_1_size[0] > 64) {
    }
}
void AOTInductorModel::run_impl(Handles handles) {
)source",
                                          body, "\n} // AOTInductorModel::run_impl\n");
  return ReadWrapperSource(source).value_or(WrapperFacts());
}

TEST(WrapperSource, ReadsAVectorsDTypeBoundsAndFormula) {
  const WrapperFacts facts = Read(R"(assert_size_stride(arg1_1, {4L*s7, }, {1L, }, "input");)");
  const CompiledInput& input = facts.inputs.at(0);
  EXPECT_EQ(input.dtype, "int64");
  ASSERT_EQ(input.axes.size(), 1);
  EXPECT_EQ(input.axes[0].min, 2);
  EXPECT_EQ(input.axes[0].max, 64);
  EXPECT_EQ(input.axes[0].size_formula, "4L*s7");
}

TEST(WrapperSource, JoinsACallSpecThatIsWrittenInParts) {
  EXPECT_EQ(Read("").in_spec, "in");
  EXPECT_EQ(Read("").out_spec, "a long  one");
}

TEST(WrapperSource, FindsTheCoarsestFloat) {
  EXPECT_EQ(Read("f(cached_torch_dtype_float32);").coarsest_float, DType::kFloat32);
  EXPECT_EQ(Read("f(cached_torch_dtype_bfloat16);\nf(cached_torch_dtype_float32);").coarsest_float,
            DType::kBFloat16);
}

TEST(WrapperSource, TellsAProductInBFloat16FromATensorThatIsPassedAlong) {
  const auto multiplies = [](std::string_view use) {
    return Read(absl::StrCat("empty(cached_torch_dtype_bfloat16, cpu, 0, &buf1_handle));\n", use))
        .multiplies_bfloat16;
  };
  EXPECT_TRUE(multiplies("aoti_torch_cpu_addmm_out(buf1, bias, x, weight)"));
  EXPECT_TRUE(multiplies("aoti_torch_cpu_mkldnn__convolution_pointwise(buf1, weight)"));
  EXPECT_TRUE(multiplies("auto buf2 = std::move(buf1);\naoti_torch_cpu_convolution(buf2, w)"));
  EXPECT_FALSE(multiplies("cpp_fused_convolution_0((at::BFloat16*)(buf1.data_ptr()))"));
  EXPECT_FALSE(multiplies("aoti_torch_cpu_mm_out(buf10, x, weight)"));
  EXPECT_FALSE(multiplies("aoti_torch_cuda_mm_out(buf1, x, weight)"));
}

TEST(WrapperSource, TellsAWrittenBufferFromARead) {
  EXPECT_EQ(Read("kernel((const float*)(cache_k.data_ptr()));").mutated_constant, "");
  EXPECT_EQ(Read("kernel((float*)(cache_k.data_ptr()));").mutated_constant, "cache.k");
}

TEST(WrapperSource, FindsDataDependenceAndRandomnessInCodeAlone) {
  EXPECT_TRUE(Read("auto u0 = buf0.sizes()[0];").data_dependent);
  EXPECT_TRUE(Read("aoti_torch_cpu_randint_low_out(buf0);").random);
  EXPECT_FALSE(Read("// aten::rand was folded away").random);
}

TEST(WrapperSource, FindsLoopsAndBranchesOnATensorsValue) {
  EXPECT_TRUE(Read("CHECK(aoti_torch_item_bool(buf0_cond_result, &scalar));").reads_values);
  EXPECT_FALSE(Read("kernel((const float*)(arg1_1.data_ptr()));").reads_values);
}

TEST(WrapperSource, FindsAGpuNumberThatIsCompiledIn) {
  EXPECT_EQ(Read("f(cached_torch_device_type_cuda, this->device_idx_, &buf0);").fixed_gpu, -1);
  EXPECT_EQ(Read("f(cached_torch_device_type_cuda, 3, &buf0);").fixed_gpu, 3);
  EXPECT_EQ(Read("auto var_1 = cached_torch_device_type_cuda;\nf(&var_1, 2);").fixed_gpu, 2);
  EXPECT_EQ(Read("auto var_1 = cached_torch_dtype_int64;\nf(&var_1, 2);").fixed_gpu, -1);
}

TEST(WrapperSource, GivesNothingForAnotherForm) {
  EXPECT_FALSE(ReadWrapperSource("int main() {}").has_value());
}

}  // namespace
}  // namespace aotiserve
