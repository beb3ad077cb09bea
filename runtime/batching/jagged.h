// A jagged feature has a different number of values in each row. One input holds the values of all
// rows, and another the offset at which each row starts, as torch's EmbeddingBag takes them.
#pragma once

#include <span>
#include <vector>

#include "runtime/executor/executor.h"
#include "runtime/signature/validate.h"

namespace aotiserve {

struct JaggedFeature {
  size_t offsets;  // The input.
  int dim;         // It counts the values.

  // Where the values of `row` start. For the row after the last, where they all end.
  int64_t Start(const ValidInputs& request, int64_t row) const;
};

// Only those whose dim has the jagged role.
std::vector<JaggedFeature> JaggedFeatures(const Signature& signature);

// Writes the offsets of `requests`, whose values will follow one another. Filler rows are empty.
void StageOffsets(const JaggedFeature& feature, size_t rows_dim,
                  std::span<const ValidInputs* const> requests, const StagedInput& staged);

// Splitting a request can leave a part with more or fewer values than the model takes.
FailureOr<> CheckJaggedDims(const Signature& signature, std::span<const int64_t> dims);

// How many more values of each feature a batch can take.
class JaggedRoom {
 public:
  explicit JaggedRoom(const Signature& signature);

  // How many of the `rows` from `first` on would fit.
  int64_t Fit(const ValidInputs& request, int64_t first, int64_t rows) const;
  void Take(const ValidInputs& request, int64_t first, int64_t rows);

 private:
  std::vector<std::pair<JaggedFeature, int64_t>> room_;
};

}  // namespace aotiserve
