// Joins requests along dim 0, and splits their results again.
#pragma once

#include <span>
#include <vector>

#include "runtime/executor/executor.h"
#include "runtime/signature/validate.h"

namespace aotiserve {

// Dim 0 of the first input, or 1 if it has none.
int64_t RowsOf(const ValidInputs& request);

// Copies `requests` into the executor's staging buffer, which is the only copy of their bytes, and
// runs them. If there are several, they differ only in dim 0, which is one dim of every input.
absl::StatusOr<Outputs> GatherAndRun(Executor& executor, const Signature& signature,
                                     std::span<const ValidInputs* const> requests);

// Each request's outputs in the signature's order, as views. Fails rather than guess whose rows are
// whose, if several requests ran and an output does not have their rows.
absl::StatusOr<std::vector<std::vector<Tensor>>> Scatter(
    const Signature& signature, const Outputs& outputs,
    std::span<const ValidInputs* const> requests);

}  // namespace aotiserve
