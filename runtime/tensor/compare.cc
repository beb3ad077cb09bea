#include "runtime/tensor/compare.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <absl/strings/str_format.h>

#include "runtime/tensor/elements.h"

namespace aotiserve {
namespace {

double RoundingOf(DType dtype, bool tf32) {
  if (dtype == DType::kFloat32) return tf32 ? 5e-3 : 1e-4;
  if (dtype == DType::kFloat16) return 1e-2;
  return dtype == DType::kBFloat16 ? 5e-2 : 1e-9;
}

bool SameBytes(const Tensor& a, const Tensor& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.chars() == b.chars();
}

}  // namespace

double Tolerance::For(const Tensor& output) const {
  const double of_one = std::max(RoundingOf(output.dtype, tf32), RoundingOf(computes_in, tf32));
  return given.value_or(of_one * (1 + std::log10(std::max<size_t>(output.size(), 1))));
}

double TypicalSize(const Tensor& tensor) {
  constexpr int kMostClusters = 4;
  constexpr double kCluster = 0.9;
  constexpr double kSmallestMask = 500;
  constexpr double kMostAboveLowTenth = 100;
  std::vector<double> sizes;
  for (size_t i = 0; i < tensor.size(); ++i) {
    const double size = std::abs(tensor.At(i));
    if (size > 0 && std::isfinite(size)) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  // A mask writes one value many times. One that is added leaves its values close together, and
  // several masks add up to several such clusters.
  for (int round = 0; round < kMostClusters; ++round) {
    const double largest = std::ranges::max(sizes);
    if (round > 0 && largest < kSmallestMask) break;
    if (std::ranges::min(sizes) > kCluster * largest) break;
    std::erase_if(sizes, [&](double size) { return size > kCluster * largest; });
  }
  const auto nth = [&](size_t n) {
    std::ranges::nth_element(sizes, sizes.begin() + static_cast<ptrdiff_t>(n));
    return sizes[n];
  };
  return std::min(nth(sizes.size() / 2), kMostAboveLowTenth * nth(sizes.size() / 10));
}

double Difference(const Tensor& expected, const Tensor& actual, double typical) {
  if (SameBytes(expected, actual)) return 0;
  if (expected.dtype != actual.dtype || expected.shape != actual.shape || !IsFloat(actual.dtype)) {
    return INFINITY;
  }
  double most = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double a = expected.At(i);
    const double b = actual.At(i);
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (!std::isfinite(a) || !std::isfinite(b)) return INFINITY;
    most = std::max(most, std::abs(a - b) / (std::min(std::abs(a), std::abs(b)) + typical));
  }
  return most;
}

std::string DescribeExcess(double difference, double allowed) {
  if (std::isinf(difference)) return "";
  return absl::StrFormat(", by %.2g of its size where %.2g is rounding", difference, allowed);
}

bool Same(const Tensor& expected, const Tensor& actual, Tolerance tolerance) {
  return SameBytes(expected, actual) ||
         Difference(expected, actual, TypicalSize(expected)) <= tolerance.For(expected);
}

bool IsAllNaN(const Tensor& tensor) {
  for (size_t i = 0; i < tensor.size(); ++i) {
    if (!std::isnan(tensor.At(i))) return false;
  }
  return tensor.size() > 0;
}

bool IsFinite(const Tensor& tensor) {
  return Visit(tensor.dtype, [&]<typename T>(T) {
    for (size_t i = 0, size = tensor.size(); i < size; ++i) {
      if (!std::isfinite(static_cast<double>(Load<T>(tensor.bytes, i)))) return false;
    }
    return true;
  });
}

}  // namespace aotiserve
