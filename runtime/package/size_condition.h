// A rule that the sizes of a call's inputs must obey, such as "w is no longer than x". A package
// assumes it without checking, and gives a wrong answer or reads past an input where it is broken.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

struct SizeCondition {
  struct Term {
    enum class Kind : uint8_t { kNumber, kSize, kOperator };
    Kind kind = Kind::kNumber;
    int64_t value = 0;  // The number, the input's position, or which operator.
    size_t axis = 0;
  };

  // From words in postfix order, in which "1.0" is the size of input 1 along axis 0:
  // {"1.0", "0.0", "2", "*", "<="}. docs/exporting.md lists the operators.
  static absl::StatusOr<SizeCondition> Parse(std::span<const std::string> words);

  bool Holds(absl::FunctionRef<int64_t(size_t input, size_t axis)> size) const;
  // "w.0 <= (x.0 * 2)"
  std::string Describe(absl::FunctionRef<std::string(size_t input)> name) const;

  std::vector<Term> terms;
};

}  // namespace aotiserve
