// What decides among the versions that share a model's traffic.
#pragma once

#include <string>
#include <string_view>

namespace aotiserve {

double RandomFraction();  // From 0 up to 1.

// Each request draws one, so that it finds the same version however often it looks.
struct Lot {
  std::string key;  // Empty if its caller sent none.
  double chance = RandomFraction();

  // From 0 up to 1. A key gives the same point in every process and release, and has unrelated
  // points in different models, so that no user is the first to try every change.
  double PointIn(std::string_view model) const;
};

}  // namespace aotiserve
