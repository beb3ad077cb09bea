// Lets a model accept sizes that it was not compiled for, by filling, splitting and padding. These
// functions only rewrite the signature. Probes must show that the results stay the same.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/package/wrapper_source.h"
#include "runtime/signature/signature.h"

namespace aotiserve {

// If dim 0 of the first input is a static size above 1, turns it into a dim of that one size, in
// every tensor that has an axis of that size.
std::optional<int> MakeStaticBatchDim(std::span<const DimConfig> declared, Signature& signature);

// Gives `dim` the role of rows, and the dims that offsets point into their role. If the outputs
// show that `dim` counts a closing offset too, it first becomes one less.
void MakeRows(int dim, bool convolves, Signature& signature);

// The dims that only inputs with a `pad` have. A static or derived size first becomes a dim of its
// own, in the inputs; only a probe can tell which outputs share a static one.
absl::StatusOr<std::vector<int>> MakePaddedDims(std::span<const DimConfig> declared,
                                                Signature& signature);

// Gives `dim` its role, and the sizes that it then accepts. A lower bound may stand for a branch in
// the model, so it gives way only to a declaration, or if the model `convolves`.
void Widen(Dim::Role role, bool convolves, Dim& dim);

// Where what is served is narrower than people expect, or has no limit.
std::vector<std::string> WarnOfBounds(const Signature& signature, const WrapperFacts& wrapper);

}  // namespace aotiserve
