// Plans a model's warm-up and its CUDA graphs, and tries them out where a failure harms nothing.
#pragma once

#include <absl/status/status.h>

#include "runtime/model/plan.h"
#include "runtime/model/probes.h"

namespace aotiserve {

// Sets `plan.warm_up` to what worked on `worker`, which the probes ran on, and the signature's
// `graph_sizes`. What is left out gets a warning. Fails only for a wrong `cuda_graphs`.
absl::Status PlanWarmUp(const ModelConfig& config, const ProbeInputs& inputs,
                        const Findings& findings, Executor& worker, Plan& plan);

}  // namespace aotiserve
