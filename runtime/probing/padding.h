// Checks that padding leaves a model's results unchanged.
#pragma once

#include "runtime/probing/target.h"

namespace aotiserve {

// Pads `dim` of inputs whose sizes are `base`, and fails with the name of any output that changes.
// Gives `signature` back. If the model runs at one length only, the result also has `dim` on the
// outputs' axes that follow that length, and a warning for any doubt.
absl::StatusOr<Signature> ProbePadding(Signature signature, int dim, const ProbeTarget& target,
                                       const Dims& base);

}  // namespace aotiserve
