// Decides whether requests may share a batch. Probes are evidence, not proof.
#pragma once

#include <optional>
#include <string>

#include "runtime/probing/probes.h"

namespace aotiserve {

// The reason why a model's requests must not be merged. Nothing if none was found.
using MergeBlocker = std::optional<std::string>;

// Dim 0 of every input and output must be the dim `batch`, which must appear nowhere else.
MergeBlocker FindBlockerInShapes(const Signature& signature, std::optional<int> batch);

// A model whose shapes allow merging.
struct RowProbes {
  const Signature& signature;
  int batch;
  const ProbeTarget& target;
  const ProbeResults& results;
};

// A row's result must not move with its neighbours, its position or the size of its batch.
MergeBlocker FindBlockerByProbes(const RowProbes& probes, int64_t most_rows);

// Torch compiles a dim as 2 or more. A model that relies on that reads the next row at a size of 1.
bool RowsLeakAtSizeOne(const RowProbes& probes, int dim);

}  // namespace aotiserve
