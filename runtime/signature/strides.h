// The memory layout that an input was compiled for. The runtime assumes it without checking.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/signature/formula.h"

namespace aotiserve {

// Completes the strides that the wrapper `stated`. Empty for row-major. Fails where the layout is
// ambiguous, or cannot hold every request.
absl::StatusOr<std::vector<Formula>> CompleteStrides(
    std::span<const Formula> shape, std::span<const std::optional<Formula>> stated);

}  // namespace aotiserve
