// Triton's `classification`: an output's highest values with their positions, in place of them all.
#pragma once

#include <span>
#include <string>

#include "runtime/serving/servable.h"

namespace aotiserve {

// Reads each output's file of labels into its `labels`.
absl::Status ReadLabelFiles(LoadedModel& model);

// The `count` highest of each row of `scores`, which is the model's output `i` as its client sees
// it. Each is "value:index" or "value:index:label". They may take `max_bytes` at most.
absl::StatusOr<Tensor> Classify(const LoadedModel& model, size_t i, const Tensor& scores,
                                uint64_t count, int64_t max_bytes);

}  // namespace aotiserve
