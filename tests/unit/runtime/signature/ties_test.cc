#include "runtime/signature/ties.h"

#include "runtime/signature/widen.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

// a is [m, k], b is [n], and the output is [n, k].
Signature Untied(Interval n) {
  const auto dim = Formula::Symbol;
  return {.dims = {{.name = "m", .bounds = {1, 15}}, {.name = "n", .bounds = n}, {.name = "k"}},
          .inputs = {"input",
                     {{.name = "a", .shape = {dim(0), dim(2)}}, {.name = "b", .shape = {dim(1)}}}},
          .outputs = {"output", {{.name = "y", .shape = {dim(1), dim(2)}}}}};
}

TEST(Ties, MakeOneDimOfTheSizesThatBothCanRun) {
  const Signature untied = Untied({4, 100});
  Ties ties(untied);
  EXPECT_TRUE(ties.empty());
  ties.Add(1, 0);
  EXPECT_FALSE(ties.empty());
  Signature tied = ties.Apply(untied).value();
  EXPECT_EQ(tied.DescribeShape(tied.outputs[0]), "[m, k]");
  EXPECT_EQ(tied.dims[0].bounds, (Interval{4, 15}));
  EXPECT_FALSE(ties.Apply(Untied({16, 100})));

  MakeRows(0, false, tied);
  const Signature either = ties.Undo(tied, untied);
  EXPECT_EQ(either.DescribeShape(either.outputs[0]), "[n, k]");
  EXPECT_EQ(either.dims[0].Accepted(), (Interval{1, INT64_MAX}));
  EXPECT_EQ(either.dims[2].Accepted(), (Interval{4, INT64_MAX}));
}

}  // namespace
}  // namespace aotiserve
