#include "runtime/tensor/tensor.h"

#include "runtime/tensor/resize.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;

TEST(ByteCount, IsNothingWhereItWouldWrap) {
  EXPECT_EQ(ByteCount(DType::kFloat32, {}), 4);
  EXPECT_EQ(ByteCount(DType::kFloat16, {3, 5}), 30);
  EXPECT_EQ(ByteCount(DType::kFloat32, {int64_t{1} << 62}), std::nullopt);
  EXPECT_EQ(ByteCount(DType::kBool, {int64_t{1} << 32, int64_t{1} << 32}), std::nullopt);
  EXPECT_EQ(ByteCount(DType::kBool, {-1, -1}), std::nullopt);
}

TEST(Tensor, ReadsBackWhatItGeneratedInEveryDType) {
  for (const DType dtype : kNumericDTypes) {
    const double top = dtype == DType::kBool ? 1 : 96;
    const Tensor tensor = Tensor::Generate(dtype, {2}, [&](size_t i) { return i == 0 ? 0 : top; });
    EXPECT_THAT(Values(tensor), ElementsAre(0, top)) << NameOf(dtype);
  }
}

TEST(Tensor, RowsOutliveTheTensorThatTheyView) {
  const Tensor rows =
      Tensor::Generate(DType::kInt16, {3, 2}, [](size_t i) { return i; }).Slice(0, 1, 2);
  EXPECT_THAT(rows.shape, ElementsAre(2, 2));
  EXPECT_THAT(Values(rows), ElementsAre(2, 3, 4, 5));
}

TEST(CopyAlong, PutsBackWhatASliceTookOnAnyAxis) {
  const Tensor whole = Tensor::Generate(DType::kInt16, {2, 3, 2}, [](size_t i) { return i; });
  EXPECT_THAT(Values(whole.Slice(1, 1, 1)), ElementsAre(2, 3, 8, 9));
  for (const size_t axis : {0, 1, 2}) {
    const Tensor joined = Tensor::Make(whole.dtype, whole.shape, [&](auto to) {
      CopyAlong(axis, 0, whole.Slice(axis, 0, 1), whole.shape, {}, to);
      CopyAlong(axis, 1, whole.Slice(axis, 1, whole.shape[axis] - 1), whole.shape, {}, to);
    });
    EXPECT_EQ(Values(joined), Values(whole)) << axis;
  }
}

TEST(RepeatAlong, FillsEachBlockWithItsOwnLastEntry) {
  const Tensor two = Tensor::Generate(DType::kInt16, {2, 2}, [](size_t i) { return i; });
  const Tensor filled = Tensor::Make(two.dtype, {2, 4}, [&](auto to) {
    CopyAlong(1, 0, two, {2, 4}, {}, to);
    RepeatAlong(1, 2, {2, 4}, to);
  });
  EXPECT_THAT(Values(filled), ElementsAre(0, 1, 1, 1, 2, 3, 3, 3));
}

TEST(FindOutside, DoesNotTakeALargeUnsignedValueForANegativeOne) {
  const std::array<uint64_t, 1> values = {UINT64_MAX};
  const Tensor tensor = Tensor::CopyOf(DType::kUInt64, {1}, std::as_bytes(std::span(values)));
  EXPECT_EQ(FindOutside(tensor, {-1, 9}), 0);
}

TEST(Resized, PadsAndTrimsEachAxisAtItsEnd) {
  const Tensor tensor = Tensor::Generate(DType::kInt16, {2, 1, 3}, [](size_t i) { return i; });
  const Tensor nine = Tensor::Generate(DType::kInt16, {}, [](size_t) { return 9; });
  EXPECT_THAT(Values(Resized(tensor, {2, 2, 2}, nine)), ElementsAre(0, 1, 9, 9, 3, 4, 9, 9));
  EXPECT_THAT(Values(Resized(tensor, {3, 1, 1}, nine)), ElementsAre(0, 3, 9));
}

TEST(CopyTiled, RepeatsAndTrimsEachAxis) {
  const Tensor tensor = Tensor::Generate(DType::kInt16, {2, 2}, [](size_t i) { return i; });
  const auto tiled = [&](const Shape& shape, int64_t first_row) {
    return Values(Tensor::Make(tensor.dtype, shape,
                               [&](auto to) { CopyTiled(tensor, shape, to, first_row); }));
  };
  EXPECT_THAT(tiled({3, 3}, 0), ElementsAre(0, 1, 0, 2, 3, 2, 0, 1, 0));
  EXPECT_THAT(tiled({3, 1}, 1), ElementsAre(2, 0, 2));
}

TEST(FindOutside, IsExactWhereADoubleIsNot) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  const std::array<int64_t, 2> values = {kLarge, kLarge + 1};
  const Tensor tensor = Tensor::CopyOf(DType::kInt64, {2}, std::as_bytes(std::span(values)));
  EXPECT_EQ(FindOutside(tensor, {0, kLarge}), 1);
  EXPECT_EQ(FindOutside(tensor, {0, kLarge + 1}), std::nullopt);
}

}  // namespace
}  // namespace aotiserve
