// Checks a request against a signature. The runtime checks nothing: a wrong dtype, rank or size
// gives garbage or a crash.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/signature/signature.h"

namespace aotiserve {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

struct ValidInputs {
  std::vector<Tensor> tensors;  // In the signature's order.
  std::vector<int64_t> dims;    // The value of each of the signature's dims.
};

// An error is INVALID_ARGUMENT, and names the tensor, what was expected and what was received.
absl::StatusOr<ValidInputs> ValidateInputs(const Signature& signature,
                                           std::vector<NamedTensor> given);

// The last step of that: reads each dim from the first axis that holds it, then holds every axis to
// those values. The tensors must have the signature's ranks.
absl::StatusOr<std::vector<int64_t>> BindDims(const Signature& signature,
                                              std::span<const Tensor> tensors);

// The index of each output that `names` asks for. No names ask for all.
absl::StatusOr<std::vector<size_t>> SelectOutputs(const Signature& signature,
                                                  std::span<const std::string> names);

}  // namespace aotiserve
