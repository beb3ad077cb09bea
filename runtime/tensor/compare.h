// Compares the results of two runs.
#pragma once

#include <cstdint>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

// How far two results may differ and still be the same answer. Integers never may.
enum class Tolerance : uint8_t {
  kNone,
  kRounding,  // Another shape or position may sum in another order.
  kTF32,      // On a GPU it may also pick a kernel that keeps 10 bits of a float32.
};

// NaN equals NaN. Differences are measured against the largest finite value in `expected`.
bool Same(const Tensor& expected, const Tensor& actual, Tolerance tolerance);

// A result of only NaNs stays the same whatever else changes, and so proves nothing.
bool IsAllNaN(const Tensor& tensor);

}  // namespace aotiserve
