// Builds the output half of a signature from probe runs.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/signature/signature.h"

namespace aotiserve {

// What a model returned for inputs of certain sizes.
struct Observation {
  std::vector<int64_t> dims;
  std::vector<std::optional<Tensor>> outputs;  // One for each leaf. Nothing for None.
};

// An axis gets a formula only if one explains every observation. The first is the base, and for
// each dim that can change, another should differ from it in that dim alone. In a `data_dependent`
// model no axis gets one, since any could differ for other values.
absl::StatusOr<TensorSpecs> InferOutputs(const Signature& signature,
                                         std::span<const Observation> observations,
                                         bool data_dependent,
                                         std::span<const TensorConfig> configs);

}  // namespace aotiserve
