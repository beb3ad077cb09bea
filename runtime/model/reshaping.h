// Decides, from probes, how requests may be reshaped: merged, filled, split and padded.
#pragma once

#include <absl/status/status.h>

#include "runtime/model/plan.h"
#include "runtime/model/probes.h"

namespace aotiserve {

// Sets the plan's limits, reason and hint, and widens its signature, which `inputs` and `target`
// must refer to. `veto` is a reason not to merge that is already known.
void PlanMerging(const ModelConfig& config, const ProbeInputs& inputs, const ProbeTarget& target,
                 const Findings& findings, std::optional<std::string> veto, Plan& plan);

// Call it after PlanMerging. Fails if padding is needed and cannot be shown to be harmless.
absl::Status PlanPadding(const ModelConfig& config, const ProbeInputs& inputs,
                         const ProbeTarget& target, const Findings& findings, Plan& plan);

}  // namespace aotiserve
