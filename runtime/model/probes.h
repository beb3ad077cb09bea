// Learns what a model returns, and whether it always does, by running it on made-up inputs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/executor/executor.h"
#include "runtime/model/probe_inputs.h"
#include "runtime/signature/outputs.h"
#include "runtime/tensor/compare.h"

namespace aotiserve {

// The model under test. A run that fails proves nothing, and the next may still work. Each run
// finds other bytes around its inputs, so a model that reads past them gives other results.
struct ProbeTarget {
  std::function<absl::StatusOr<Outputs>(const ValidInputs&)> run;
  std::function<absl::StatusOr<std::string>()> digest_weights;
  Slack slack = Slack::kRounding;
};

struct Findings {
  // The first fill that ran and gave more than NaNs, or else the first that ran.
  Fill fill = Fill::kOnes;
  ValidInputs inputs;            // What it ran on.
  std::vector<Fill> good_fills;  // All that ran at those sizes and gave more than NaNs.
  std::vector<Observation> observations;

  bool writes_weights = false;
  bool unrepeatable = false;    // Two runs on one input gave different answers.
  bool noisy = false;           // They differed in their last bits.
  bool data_dependent = false;  // Inputs of one shape gave outputs of different shapes.
};

// Whether some output is all NaNs.
bool HasOnlyNaNs(const Outputs& outputs);

// Fails if no probe runs.
absl::StatusOr<Findings> Probe(const Signature& signature, const ProbeInputs& inputs,
                               const ProbeTarget& target);

// The package does not hold all that its model assumes of sizes. This raises to 2 each lower bound
// of 1 at which the model reads past its inputs. It describes any other sizes at which it does.
std::optional<std::string> ProbeOverreads(const ProbeInputs& inputs, const ProbeTarget& target,
                                          const Findings& findings, Signature& signature);

// Does that to one dim, with a warning.
void RefuseSizeOne(int dim, Signature& signature);

// For a library whose bounds only the manifest gives, in a target that checks its inputs: fails if
// the library refuses either end of a dim.
absl::Status ProbeBounds(const Signature& signature, const ProbeInputs& inputs,
                         const ProbeTarget& target, const Findings& findings);

}  // namespace aotiserve
