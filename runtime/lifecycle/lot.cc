#include "runtime/lifecycle/lot.h"

#include <cmath>
#include <random>

#include <absl/strings/str_cat.h>

#include "runtime/base/hash.h"

namespace aotiserve {

double RandomFraction() {
  thread_local std::mt19937_64 random(std::random_device{}());
  return std::ldexp(static_cast<double>(random() >> 11), -53);
}

double Lot::PointIn(std::string_view model) const {
  if (key.empty()) return chance;
  const std::string first_bits = Sha256Of(absl::StrCat(model, "\n", key)).substr(0, 12);
  return std::ldexp(static_cast<double>(std::stoull(first_bits, nullptr, 16)), -48);
}

}  // namespace aotiserve
