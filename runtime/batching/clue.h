// Some failures tell what kind of value caused them: an index error names its bound, and a division
// by zero needs a zero. These are guesses, and only a run can blame a request.
#pragma once

#include <optional>
#include <string>

#include <absl/status/status.h>

#include "runtime/signature/validate.h"

namespace aotiserve {

class Clue {
 public:
  // Nothing if `failure` points to no value.
  static std::optional<Clue> From(const absl::Status& failure);

  // Whether an integer input of `request` holds such a value.
  bool PointsTo(const ValidInputs& request) const;

  // The manifest lines that would have refused `request` on arrival. Empty if there are none.
  std::string SuggestRange(const Signature& signature, const ValidInputs& request) const;

 private:
  explicit Clue(Interval safe) : safe_(safe) {}
  bool PointsTo(const Tensor& tensor) const;

  Interval safe_;
};

}  // namespace aotiserve
