// Checks that a variant, which is a model compiled again for a few of its sizes, answers as the
// model does.
#pragma once

#include <string>

#include "runtime/package/library.h"
#include "runtime/probing/target.h"

namespace aotiserve {

struct CheckedVariant {
  InputSizes sizes;
  std::string description;  // "batch=1, length=1..512"
  WarmUpInput warm_up;
};

// `compiled` and `model` are the whole model's, and `inputs` and `variant` are the variant's.
// An error says why the variant must not be used.
absl::StatusOr<CheckedVariant> CheckVariant(const Signature& compiled, const ProbeTarget& model,
                                            const Signature& inputs, const ProbeTarget& variant);

// Whether `a` takes fewer shapes than `b`, and so knows more about those that it takes.
bool IsNarrower(const InputSizes& a, const InputSizes& b);

}  // namespace aotiserve
