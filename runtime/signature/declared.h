// The signature of a Python step, which has no package to read: the manifest declares all of it.
#pragma once

#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/signature/signature.h"

namespace aotiserve {

struct DeclaredSignature {
  // What callers see. An output's size is unknown where no input decides it.
  Signature signature;
  // The same, but its `dims` go on with those that only outputs have.
  Signature complete;

  // Holds what a step has returned to the declaration. An error says what differs.
  absl::Status CheckOutputs(std::vector<int64_t> input_dims, std::span<const Tensor> outputs) const;
};

// Errors name the manifest's line.
absl::StatusOr<DeclaredSignature> ReadDeclaredSignature(const ModelConfig& config);

// Makes `specs` the signature's outputs, as a dict.
void SetNamedOutputs(std::vector<TensorSpec> specs, Signature& signature);

}  // namespace aotiserve
