// Runs made-up requests with and without padding along one dim.
#pragma once

#include <optional>

#include "runtime/probing/differences.h"

namespace aotiserve {

// It borrows everything.
struct PaddedRuns {
  const Signature& signature;
  int dim;
  const ProbedModel& model;
  Dims base;

  Dims At(int64_t length) const;

  // Nothing if those values do not suit the model's inputs. A value that equals the pad would hide
  // what padding does, and in a mask it would hide a row, so none does if `avoids_pad`.
  std::optional<ValidInputs> Make(const Dims& dims, ProbeValues values, bool avoids_pad = true,
                                  int seed = 0) const;
  // Nothing if the model fails, or gives NaNs that no padding could change.
  std::optional<Example> Run(std::optional<ValidInputs> inputs) const;
  // Cuts `request` to `length` and pads it to `longer`, but for the input `spared`.
  absl::StatusOr<Outputs> RunPadded(ValidInputs request, int64_t length, int64_t longer,
                                    std::optional<size_t> spared = {}) const;

  // Notes how the results differ, once they are trimmed to `dims`. Where many values are equal,
  // `ties` lets an integer output name another of the request's own positions.
  void Compare(const Outputs& expected, const Outputs& actual, const Dims& dims,
               Differences& differences, bool ties = false) const;
};

}  // namespace aotiserve
