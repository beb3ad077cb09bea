// Finds which dims limit which others, in a model that reads past its inputs at some sizes.
#pragma once

#include <vector>

#include "runtime/probing/probes.h"

namespace aotiserve {

// Each says how large one dim may be, given another: "w.1 <= x.1". Empty if the model's results
// vary for some other reason.
std::vector<SizeCondition> FindSizeLimits(const Signature& signature, const ProbedModel& model);

}  // namespace aotiserve
