// Decides whether requests may share a batch. Probes are evidence, not proof.
#pragma once

#include <optional>
#include <string>

#include "runtime/model/probes.h"

namespace aotiserve {

// Each of these gives the reason not to merge, or nothing.

// Dim 0 of every input and output must be the first dim, which must appear nowhere else.
std::optional<std::string> VetoByShape(const Signature& signature);

// A row's result must not move with its neighbours, its position or the size of its batch. Call it
// only if the shapes allow merging. `try_huge_integers` is for models whose integers index nothing.
std::optional<std::string> VetoByProbes(const Signature& signature, const ProbeInputs& inputs,
                                        const ProbeTarget& target, const Findings& findings,
                                        bool try_huge_integers);

// The dim that VetoByShape has found to be the batch.
inline constexpr int kBatchDim = 0;

}  // namespace aotiserve
