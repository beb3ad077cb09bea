// Collects the differences that a series of probes sees, and judges the largest.
#pragma once

#include <string>
#include <string_view>

#include "runtime/probing/probes.h"

namespace aotiserve {

class Differences {
 public:
  // `model` must outlive this.
  explicit Differences(const ProbedModel& model) : model_(model) {}

  // Notes what `change` says if this is the worst so far, as in `padding changes output "y"`.
  void Note(const Tensor& output, double difference, std::string change);

  // Whether any is over the tolerance.
  bool Found() const { return excess_ > 1; }
  // Whether one is too large to be rounding, even under a wider tolerance.
  bool FoundPlainly() const { return plain_; }

  // The worst change, with its size. Call these two only if one was found.
  const std::string& Describe() const { return worst_; }
  // The manifest line that accepts all of them. Empty if they are plainly not rounding.
  std::string SuggestTolerance() const;

  // " (rounding of up to 2e-07)", or nothing if all the results were equal bit for bit.
  std::string DescribeRounding() const;

 private:
  const ProbedModel& model_;
  double largest_ = 0;
  double excess_ = 0;  // The worst difference, as a multiple of its tolerance.
  bool plain_ = false;
  std::string worst_;
};

}  // namespace aotiserve
