// Which of a model's tensors the server fills in and keeps, so that its clients see only the rest.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/request/request.h"

namespace aotiserve {

// What a sequence keeps between two steps: a tensor for each entry of the manifest's `state`.
using State = std::vector<Tensor>;

// Constant once it is made.
class StateWiring {
 public:
  // It borrows `model`. An error says what to change in the manifest.
  static absl::StatusOr<StateWiring> Make(const Signature& model, const SequenceConfig& config);

  // The model's signature, without its state and controls.
  const Signature& visible() const { return visible_; }

  // The model's inputs for a step. `given` is valid for the visible signature. `state` is null for
  // the first step, whose state may take `max_bytes` at most.
  absl::StatusOr<ValidInputs> Complete(const ValidInputs& given, const SequenceStep& step,
                                       const State* state, int64_t max_bytes) const;
  // Leaves the visible outputs, and gives the next state, which shares no memory with a batch.
  State TakeState(std::vector<Tensor>& outputs) const;

 private:
  struct Loop {
    size_t input;
    size_t output;
    std::optional<std::vector<int64_t>> initial_shape;
    std::string initial_bytes;  // Repeated to fill the shape. Empty for zeros.
  };
  struct Control {
    size_t input;
    ControlConfig config;
  };

  explicit StateWiring(const Signature& model) : model_(&model) {}

  absl::Status AddLoop(const StateConfig& config);
  absl::StatusOr<size_t> HideInput(const std::string& name);
  void MakeVisibleSignature();
  absl::Status CheckInitialShape(const Loop& loop) const;
  // In terms of the visible dims, if it has only those.
  std::optional<Formula> Translate(const Formula& size) const;
  Shape FirstShape(const Loop& loop, const ValidInputs& given) const;
  absl::StatusOr<Tensor> FirstState(const Loop& loop, const ValidInputs& given,
                                    int64_t& bytes_left) const;
  absl::StatusOr<Tensor> Signal(const Control& control, const ValidInputs& given,
                                const SequenceStep& step) const;

  const Signature* model_;
  std::vector<Loop> loops_;
  std::vector<Control> controls_;
  std::vector<size_t> visible_inputs_;  // As positions in the model's signature.
  std::vector<size_t> visible_outputs_;
  std::vector<std::optional<int>> visible_dim_;  // For each of the model's dims.
  Signature visible_;
};

}  // namespace aotiserve
