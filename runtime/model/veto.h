// Decides whether requests may share a batch. Probes are evidence, not proof.
#pragma once

#include <optional>
#include <string>

#include "runtime/model/probes.h"

namespace aotiserve {

// The reason not to merge, or nothing.
using Veto = std::optional<std::string>;

// Dim 0 of every input and output must be the dim `batch`, which must appear nowhere else.
Veto VetoByShape(const Signature& signature, std::optional<int> batch);

// A model whose shapes allow merging.
struct RowProbes {
  const Signature& signature;
  int batch;
  const ProbeInputs& inputs;
  const ProbeTarget& target;
  const Findings& findings;
};

// A row's result must not move with its neighbours, its position or the size of its batch.
Veto VetoByProbes(const RowProbes& probes, int64_t most_rows);

// Torch compiles a dim as 2 or more. A model that relies on that reads the next row at a size of 1.
bool RowsLeakAtSizeOne(const RowProbes& probes, int dim);

}  // namespace aotiserve
