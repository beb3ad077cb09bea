// A servable that keeps state between the steps of each sequence, around one that has none.
// docs/pipelines.md gives the rules.
#pragma once

#include "runtime/serving/servable.h"

namespace aotiserve {

inline constexpr size_t kLongestSequenceId = 128;

// Wraps `model` as `sequences` says. Its requests must name their sequence. One that ends it may
// come with no tensors at all: then nothing runs, and the result is empty.
//
// `weights` stands for the model's code and weights. If `predecessor`, which may be null, has the
// same and the same state, then the two share their sequences.
absl::StatusOr<LoadedModel> KeepState(LoadedModel model, const SequenceConfig& sequences,
                                      Dispatch dispatch, const std::string& weights = "",
                                      const Servable* predecessor = nullptr);

}  // namespace aotiserve
