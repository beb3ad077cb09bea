// Tests whether padding leaves a model's results unchanged.
#pragma once

#include "runtime/probing/finding.h"
#include "runtime/probing/probes.h"

namespace aotiserve {

// `dim` has the padded role. Fails if that plainly changes an ordinary result, or if nothing runs.
// The finding does not pass if it changes only rare results, or by so little that it may be
// rounding.
//
// If the model runs at one length only, this also puts `dim` on the outputs' axes that follow that
// length, and adds a warning for any doubt.
absl::StatusOr<Finding> ProbePadding(Signature& signature, int dim, const ProbedModel& model);

}  // namespace aotiserve
