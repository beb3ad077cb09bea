// The first probes, which learn what a model returns and whether it always returns the same.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/package/wrapper_source.h"
#include "runtime/probing/target.h"
#include "runtime/signature/outputs.h"
#include "runtime/signature/ties.h"

namespace aotiserve {

struct ProbeResults {
  // The first values that ran and gave more than NaNs, or else the first that ran.
  ProbeValues values = ProbeValues::kOnes;
  ValidInputs inputs;                    // The inputs of that run.
  std::vector<ProbeValues> good_values;  // All that ran at those sizes and gave more than NaNs.
  std::vector<Observation> observations;
  std::optional<Example> random;      // The run on kUniform, if it is among those.
  std::vector<double> typical_sizes;  // For each leaf, the least among those runs.
  bool slow = false;  // Even a small run takes so long that the later probes must be few.

  bool writes_weights = false;
  bool unrepeatable = false;    // Two runs on one input gave different answers.
  bool noisy = false;           // Two runs on one input differed at least in their last bits.
  bool data_dependent = false;  // Inputs of one shape gave outputs of different shapes.
};

// Fails if no probe runs.
absl::StatusOr<ProbeResults> Probe(const Signature& signature, const ProbeTarget& target);

// What the later probes know of a model.
struct ProbedModel {
  const ModelConfig& config;
  const WrapperFacts& wrapper;  // Empty for a library without its source.
  const ProbeTarget& target;
  ProbeResults results;

  bool DependsOnData() const { return wrapper.data_dependent || results.data_dependent; }
  // Why a result depends on more than the run's inputs. Nothing if the model is repeatable.
  std::optional<std::string> WhyUnrepeatable() const;
  // Whether a run may change the next one. Drawing random numbers does not count.
  bool KeepsState() const;
};

// Whether some output is all NaNs.
bool HasOnlyNaNs(const Outputs& outputs);

// DATA_LOSS if the results differ, as they do when a repeatable model reads past its inputs.
absl::Status RunTwice(const Signature& signature, const ProbedModel& model, const Dims& dims);

// A package does not record all that its model assumes of sizes, so a model can read past its
// inputs. These two look for that: when one dim is large and the others are small, and at size 1.
std::optional<std::string> FindOverread(const Signature& signature, const ProbedModel& model);
bool OverreadsAtSizeOne(const Signature& signature, const ProbedModel& model, int dim);

// Fails unless the model runs at each size of 0 that the manifest allows, and stays within its
// inputs.
absl::Status ProbeEmptyInputs(const Signature& signature, const ProbedModel& model);

// Ties each padded length to the one that it cannot outgrow, if there is one.
Ties TieLengths(const Signature& signature, const ProbedModel& model);

// For a library whose bounds only the manifest gives, in a target that checks its inputs: fails if
// the library refuses either end of a dim.
absl::Status ProbeBounds(const Signature& signature, const ProbedModel& model);

}  // namespace aotiserve
