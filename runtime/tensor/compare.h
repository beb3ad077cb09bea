// Compares the results of two runs.
#pragma once

#include <optional>
#include <string>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

// The largest Difference that counts as rounding. A run of another shape may sum in another order.
struct Tolerance {
  std::optional<double> given;          // By the manifest. It overrides the rest.
  DType computes_in = DType::kFloat64;  // The coarsest float inside the model.
  bool tf32 = false;                    // A GPU may pick a kernel that keeps 10 bits of a float32.

  // The default grows with the elements, since the largest of many roundings is larger than one.
  double For(const Tensor& output) const;
};
inline constexpr Tolerance kBitForBit = {.given = 0};

// The median magnitude. Zeros do not count, and masked values such as -1e9 cannot raise it far,
// however many there are.
double TypicalSize(const Tensor& tensor);

// The most that any element has moved, as a fraction of its own size plus `typical`. NaN equals
// NaN. It is infinite for another shape, and for any change of an integer.
double Difference(const Tensor& expected, const Tensor& actual, double typical);

// ", by 0.3 of its size where 0.0001 is rounding". Empty for an infinite `difference`.
std::string DescribeExcess(double difference, double allowed);

bool Same(const Tensor& expected, const Tensor& actual, Tolerance tolerance);

// A result of only NaNs stays the same whatever else changes, and so proves nothing.
bool IsAllNaN(const Tensor& tensor);

// Whether it holds no NaN and no infinity.
bool IsFinite(const Tensor& tensor);

}  // namespace aotiserve
