// Builds the input half of a signature, which needs no run.
#pragma once

#include <span>

#include <absl/status/statusor.h>

#include "runtime/package/wrapper_source.h"
#include "runtime/signature/signature.h"

namespace aotiserve {

// `wrapper` is null for a library without its source, and `config` must then describe the inputs.
// Fails where sources contradict each other, or with the manifest lines that would settle a doubt.
absl::StatusOr<Signature> ReadInputs(const CallSpec& call, const WrapperFacts* wrapper,
                                     std::span<const Declaration> declarations,
                                     const ModelConfig& config);

}  // namespace aotiserve
