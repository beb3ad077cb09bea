#include "runtime/tensor/compare.h"

#include <algorithm>
#include <cmath>

namespace aotiserve {
namespace {

double Margin(DType dtype, Tolerance tolerance) {
  if (tolerance == Tolerance::kNone) return 0;
  if (dtype == DType::kFloat64) return 1e-9;
  if (dtype == DType::kFloat32) return tolerance == Tolerance::kTF32 ? 5e-3 : 1e-4;
  return dtype == DType::kFloat16 ? 1e-2 : 5e-2;
}

}  // namespace

bool Same(const Tensor& expected, const Tensor& actual, Tolerance tolerance) {
  if (expected.dtype != actual.dtype || expected.shape != actual.shape) return false;
  if (std::ranges::equal(expected.bytes, actual.bytes)) return true;
  if (!IsFloat(expected.dtype)) return false;
  double scale = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected.At(i))) scale = std::max(scale, std::abs(expected.At(i)));
  }
  const double allowed = scale * Margin(expected.dtype, tolerance);
  for (size_t i = 0; i < expected.size(); ++i) {
    const double a = expected.At(i);
    const double b = actual.At(i);
    const bool close = a == b || std::abs(a - b) <= allowed || (std::isnan(a) && std::isnan(b));
    if (!close) return false;
  }
  return true;
}

bool IsAllNaN(const Tensor& tensor) {
  for (size_t i = 0; i < tensor.size(); ++i) {
    if (!std::isnan(tensor.At(i))) return false;
  }
  return tensor.size() > 0;
}

}  // namespace aotiserve
