// Lets a model accept sizes that it was not compiled for, by filling, splitting and padding. These
// functions only rewrite the signature. Probes must show that the results stay the same.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/signature/signature.h"

namespace aotiserve {

// The dim that is dim 0 of the first input. A static size above 1 first becomes a dim of that one
// size, in every tensor that starts with it.
std::optional<int> MakeBatchDim(std::span<const DimConfig> declared, Signature& signature);

// The dims that only inputs with a `pad` have. A static or derived size first becomes a dim of its
// own, in the inputs; only a probe can tell which outputs share a static one.
absl::StatusOr<std::vector<int>> MakePaddedDims(std::span<const DimConfig> declared,
                                                Signature& signature);

// Gives `dim` its role, and the sizes that it then accepts. A lower bound may stand for a branch in
// the model, so it gives way only to a declaration, or if the model `convolves`.
void Widen(Dim::Role role, bool convolves, Dim& dim);

// Where what is served is narrower than people expect.
std::vector<std::string> WarnOfBounds(const Signature& signature, bool convolves);

}  // namespace aotiserve
