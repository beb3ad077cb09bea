// A known answer is a small request that the export stored in the package, with the outputs that
// eager PyTorch gave for it. docs/exporting.md has the format.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

struct KnownOutput {
  Tensor value;
  // As for Difference, and the most of it that the export has put down to precision.
  double typical_size = 0;
  double margin = 0;
};

// A tensor of bfloat16 is here as float32.
struct KnownAnswer {
  std::map<size_t, Tensor> inputs;        // By their position among the tensors of the call.
  std::map<size_t, KnownOutput> outputs;  // By leaf. One that a near tie decides is left out.
};

using KnownAnswers = std::vector<KnownAnswer>;  // The smallest comes first.

// Those in a model's unpacked folder. A stock package has none.
absl::StatusOr<KnownAnswers> ReadKnownAnswers(const std::filesystem::path& folder);

}  // namespace aotiserve
