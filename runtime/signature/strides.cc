#include "runtime/signature/strides.h"

#include <algorithm>
#include <numeric>

#include "config/text.h"

namespace aotiserve {
namespace {

using Axes = std::vector<size_t>;

// Lets formulas be compared: any dynamic size is larger than 1.
int64_t Magnitude(const Formula& formula) {
  return formula.Substitute([](int) { return Formula(16); }).Evaluate({});
}

bool StartsWith(const Axes& whole, const Axes& start) {
  return std::ranges::mismatch(start, whole).in1 == start.end();
}

}  // namespace

absl::StatusOr<std::vector<Formula>> CompleteStrides(
    std::span<const Formula> shape, std::span<const std::optional<Formula>> stated) {
  // Each lists axes from the innermost. The stride of an axis of size 1 means nothing.
  Axes row_major;
  Axes known;
  Axes unknown;
  std::vector<Formula> strides(shape.size(), Formula(1));
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == Formula(1)) continue;
    row_major.push_back(axis);
    (stated[axis] ? known : unknown).push_back(axis);
    strides[axis] = stated[axis].value_or(Formula(1));
  }
  std::ranges::stable_sort(known, {}, [&](size_t axis) { return Magnitude(strides[axis]); });

  Formula extent(1);
  for (const size_t axis : known) {
    if (Magnitude(strides[axis]) < Magnitude(extent)) {
      return Invalid(
          "its example was an expanded or overlapping view, so the model ignores values along dim ",
          axis, "; export it again from example.contiguous()");
    }
    extent = extent + strides[axis] * (shape[axis] - Formula(1));
  }

  Axes channels_last = row_major;
  std::ranges::stable_partition(channels_last, [](size_t axis) { return axis == 1; });
  if (unknown.size() > 1 && !StartsWith(row_major, known) && !StartsWith(channels_last, known)) {
    return absl::InvalidArgumentError(
        "its example was a permuted view, and the package does not say in which order; export it "
        "again from example.contiguous(), or with torch 2.13 or later");
  }
  Formula next = known.empty() ? Formula(1) : strides[known.back()] * shape[known.back()];
  for (const size_t axis : unknown) strides[axis] = std::exchange(next, next * shape[axis]);

  Formula dense(1);
  for (const size_t axis : row_major) {
    if (strides[axis] != std::exchange(dense, dense * shape[axis])) return strides;
  }
  return std::vector<Formula>();
}

}  // namespace aotiserve
