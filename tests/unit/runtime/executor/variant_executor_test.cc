#include "runtime/executor/variant_executor.h"

#include "tests/unit/fake_executor.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

std::unique_ptr<Executor> Answering(double value) {
  return std::make_unique<FakeExecutor>([value](const Tensor& x) {
    return Tensor::Generate(x.dtype, x.shape, [&](size_t) { return value; });
  });
}

TEST(VariantExecutor, RunsTheFirstThatFitsEveryAxis) {
  VariantExecutor executor(Answering(0));
  executor.Add({{{1, 1}, {4, 4}}}, Answering(1));
  executor.Add({{{1, 2}, {2, 8}}}, Answering(2));
  const auto answer = [&](int64_t rows, int64_t length) {
    const StagedInput input = {.shape = {rows, length},
                               .bytes = executor.Reserve(4 * rows * length).value()};
    return executor.Run({&input, 1}).value()[0]->At(0);
  };
  EXPECT_EQ(answer(1, 4), 1);
  EXPECT_EQ(answer(1, 5), 2);
  EXPECT_EQ(answer(2, 4), 2);
  EXPECT_EQ(answer(3, 4), 0);
  EXPECT_EQ(answer(1, 1), 0);
}

}  // namespace
}  // namespace aotiserve
