// Runs all the probes on a model, and decides how its requests may share it.
#pragma once

#include <string>

#include "runtime/probing/warm_up_planner.h"

namespace aotiserve {

struct ProbeVerdict {
  Signature compiled;          // The sizes that can run.
  Signature accepted;          // The sizes that a request may have, as it can be filled or padded.
  int64_t max_batch_size = 1;  // In rows. 1 if requests are not merged.
  std::string merging_reason;  // Why requests are merged, or why they are not.
  std::string padding_hint;    // The manifest lines that would merge more. Empty if none would.
  bool repeatable = false;     // The model has no state and draws no random numbers.
  bool stateful = false;       // A run may change the next one.
  WarmUpPlan warm_up;
};

// `inputs` is a signature with no outputs yet. `wrapper` is null for a library without its source.
absl::StatusOr<ProbeVerdict> ReachVerdict(const ModelConfig& config, const WrapperFacts* wrapper,
                                          const Signature& inputs, const ProbeTarget& target,
                                          ProbeDevice device);

}  // namespace aotiserve
