// Checks that padding leaves a model's results unchanged.
#pragma once

#include <absl/status/status.h>

#include "runtime/model/probes.h"

namespace aotiserve {

// Fails with the output that moved, if `dim` of `base` is padded. Where the model runs at one
// length only, this also gives `dim` to the axes of outputs that run along it, and warns of any
// doubt. `inputs` and `target` must refer to `signature`.
absl::Status VerifyPadding(int dim, const ProbeInputs& inputs, const ProbeTarget& target,
                           const ValidInputs& base, Signature& signature);

}  // namespace aotiserve
