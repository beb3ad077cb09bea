// Holds what a Triton config says of tensors against the package, which knows better.
#pragma once

#include <span>
#include <string_view>

#include <absl/status/statusor.h>

#include "runtime/signature/signature.h"

namespace aotiserve {

// The tensor that a config means by `name`: as Find, or else by the position in "anything__2", or
// else the only one.
absl::StatusOr<size_t> FindClaimed(const TensorSpecs& specs, std::string_view name);

// Keeps each `reshape` that fits the package, and warns of each shape that does not.
void SettleClaims(const ModelConfig& config, Signature& signature);

// The shape that Triton's clients see, with -1 for each dynamic axis.
Shape OuterShape(const TensorSpec& spec);

// If `shape` fits the pattern `from`, the pattern `to` with the same sizes for its -1s. Or else
// `shape`. Both patterns have as many -1s.
Shape Reshape(const Shape& shape, std::span<const int64_t> from, std::span<const int64_t> to);

}  // namespace aotiserve
