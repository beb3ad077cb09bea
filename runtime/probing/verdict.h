// Runs all the probes on a model, and decides how its requests may share it.
#pragma once

#include <string>
#include <vector>

#include "runtime/package/library.h"
#include "runtime/probing/finding.h"
#include "runtime/probing/warm_up_planner.h"

namespace aotiserve {

// A variant that answers as its model does.
struct UsableVariant {
  size_t index = 0;  // Among the package's.
  InputSizes sizes;
  std::string description;
};

struct ProbeVerdict {
  Signature compiled;          // The sizes that can run.
  Signature batched;           // The sizes that can be merged, filled, split or padded to those.
  Signature accepted;          // Either. It differs from `batched` only if that has tied dims.
  int64_t max_batch_size = 1;  // In rows. 1 if `batched` has none.
  Finding merging;
  std::optional<Finding> splitting;  // For a model that can only split requests.
  std::string padding;       // What is padded, or what is not and why. Empty if nothing could be.
  std::string padding_hint;  // What would merge more lengths. Empty if nothing would.
  std::vector<double> typical_sizes;  // For each output.
  bool repeatable = false;            // The model has no state and draws no random numbers.
  bool stateful = false;              // A run may change the next one.
  WarmUpPlan warm_up;
  std::vector<UsableVariant> variants;  // The narrowest first.
};

// `inputs` is a signature with no outputs yet. `wrapper` is null for a library without its source.
absl::StatusOr<ProbeVerdict> ReachVerdict(const ModelConfig& config, const WrapperFacts* wrapper,
                                          Signature inputs, const ProbeTarget& target,
                                          ProbeDevice device);

}  // namespace aotiserve
