// Tests whether a model's rows are independent. Probes are evidence, not proof.
#pragma once

#include "runtime/probing/finding.h"
#include "runtime/probing/probes.h"

namespace aotiserve {

// A row's result must not move with its neighbours, its position or the size of its batch.
// `signature` has rows, which its shapes allow.
Finding ProbeRows(const Signature& signature, const ProbedModel& model, int64_t most_rows);

// Torch compiles a dim as 2 or more. A model that relies on that reads the next row at a size of 1.
bool RowsLeakAtSizeOne(const Signature& signature, const ProbedModel& model, int dim);

}  // namespace aotiserve
