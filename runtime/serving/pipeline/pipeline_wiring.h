// Joins a pipeline's steps by the names of their tensors, checks every wire, and works out the
// pipeline's own signature. docs/pipelines.md gives the rules.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/signature/signature.h"

namespace aotiserve {

// Each tensor of a request has a slot: an input of the pipeline, or an output of a step.
struct PipelineWiring {
  struct Port {
    std::string name;  // The step's own.
    size_t slot;
  };
  struct Step {
    StepConfig config;
    std::vector<Port> inputs;
    std::vector<Port> outputs;      // Only those that are used.
    std::optional<size_t> lengths;  // The slot.
  };

  Signature signature;
  std::vector<Step> steps;
  size_t slots = 0;
  std::vector<size_t> input_slots;  // Both in the signature's order.
  std::vector<size_t> output_slots;
};

// `signatures` are those of `config.steps`. An error names the step, the tensor and both its ends.
absl::StatusOr<PipelineWiring> WirePipeline(const ModelConfig& config,
                                            std::span<const Signature* const> signatures);

}  // namespace aotiserve
