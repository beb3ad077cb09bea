#include "runtime/probing/differences.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_format.h>

namespace aotiserve {
namespace {

// A deep model may round several times as much as most do, and one of 8 bits far more.
constexpr double kMostRoundingOverUsual = 5;
constexpr double kMostRoundingEver = 0.6;

}  // namespace

void Differences::Note(const Tensor& output, double difference, std::string change) {
  if (difference == 0) return;
  Tolerance usual = model_.target.tolerance;
  const double allowed = usual.For(output);
  usual.given.reset();
  const double plausible =
      model_.wrapper.quantizes ? 1 : usual.For(output) * kMostRoundingOverUsual;
  plain_ |= difference > std::max(allowed, std::min(plausible, kMostRoundingEver));
  largest_ = std::max(largest_, difference);
  if (difference / allowed <= excess_) return;
  excess_ = difference / allowed;
  worst_ = std::move(change) + DescribeExcess(difference, allowed);
}

std::string Differences::SuggestTolerance() const {
  if (plain_) return "";
  // Real requests will round somewhat more than the few probes did.
  return absl::StrFormat(
      "If that is only rounding, add this to its manifest entry:\n    tolerance: %.2g",
      std::min(2 * largest_, 1.0));
}

std::string Differences::DescribeRounding() const {
  return largest_ == 0 ? "" : absl::StrFormat(" (rounding of up to %.2g)", largest_);
}

}  // namespace aotiserve
