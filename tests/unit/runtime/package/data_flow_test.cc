#include "runtime/package/data_flow.h"

#include <absl/strings/str_cat.h>

#include "tests/unit/support.h"

namespace aotiserve {
namespace {

constexpr std::string_view kHead = R"(
extern "C" void cpp_copy(const float* in_ptr0,
                         float* out_ptr0);
void AOTInductorModel::run_impl(
    int64_t s0 = arg0_1_size[0];
    const int64_t int_array_0[] = {s0, 2L};
    static constexpr int64_t int_array_1[] = {2L, };
    aoti_torch_empty_strided(2, int_array_0, int_array_2, type, &rows_handle);
    aoti_torch_empty_strided(2, int_array_0, int_array_2, type, &more_rows_handle);
    aoti_torch_empty_strided(1, int_array_1, int_array_2, type, &whole_handle);
)";
constexpr std::string_view kKernel = R"(
extern "C" void cpp_copy(const float* in_ptr0,
                         float* out_ptr0)
{
    out_ptr0[0] = in_ptr0[0];
}
)";

bool Flows(std::string_view body) {
  return WholeBatchFlowsIntoRows(absl::StrCat(kHead, body), kKernel, {{{"arg0_1", 0}}});
}

TEST(DataFlow, LetsRowsAndConstantsFlowIntoRows) {
  EXPECT_FALSE(Flows("cpp_copy(arg0_1, rows);\ncpp_copy(rows, more_rows);"));
  EXPECT_FALSE(Flows("cpp_copy(weight, whole);\ncpp_copy(whole, rows);"));
  EXPECT_FALSE(Flows("cpp_copy(arg0_1, whole);\ncpp_copy(arg0_1, rows);"));
}

TEST(DataFlow, FindsAValueOfTheWholeBatchInARowOrABranch) {
  EXPECT_TRUE(Flows("cpp_copy(arg0_1, whole);\ncpp_copy(whole, rows);"));
  EXPECT_TRUE(Flows("cpp_copy(arg0_1, whole);\naoti_torch_item_bool(whole, &flag);"));
  EXPECT_TRUE(Flows("aoti_torch_cpu_mm_out(whole, arg0_1, arg0_1);\ncpp_copy(whole, rows);"));
}

}  // namespace
}  // namespace aotiserve
