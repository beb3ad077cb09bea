// Plans a model's warm-up and its CUDA graphs, and tries them out where a failure harms nothing.
#pragma once

#include "runtime/probing/probes.h"

namespace aotiserve {

// The probes' worker process, and how the model will be deployed.
struct ProbeDevice {
  Executor& executor;
  Device::Kind kind;
  int instances;  // They will share the device's memory.
};

struct PlannedWarmUp {
  WarmUpPlan plan;      // Only what worked.
  Signature signature;  // With the sizes of the graphs, and a warning for what was left out.
};

WarmUpInput StageForWarmUp(const Signature& signature, const ValidInputs& request, bool on_gpu);

// Fails only if the manifest's `cuda_graphs` is wrong.
absl::StatusOr<PlannedWarmUp> PlanWarmUp(const Signature& signature, int64_t max_batch_size,
                                         const ProbedModel& model, const ProbeDevice& device);

}  // namespace aotiserve
