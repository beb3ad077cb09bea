// Names tensors after their place in the call, and applies the manifest's names and dtypes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/package/wrapper_source.h"
#include "runtime/signature/signature.h"

namespace aotiserve {

size_t CountInputLeaves(const CallSpec& call);

// Which of a call's `leaves` the compiled inputs are; the others are constants. Nothing if that is
// ambiguous, as it can be when the first or the last argument is a constant.
std::optional<std::vector<size_t>> LocateInputs(std::span<const CompiledInput> inputs,
                                                size_t leaves);

// Each of these returns specs that have only their names and leaf. Where two names would be the
// same, all are ordinal.
std::vector<TensorSpec> NameInputs(const CallSpec& call, std::span<const size_t> leaves,
                                   const Declaration* declaration);
std::vector<TensorSpec> NameOutputs(const Tree& result, std::span<const size_t> leaves);
std::vector<TensorSpec> OrdinalNames(std::string_view role, size_t count);

// The manifest's entry for each of `specs`, or null. Renames `specs` and sets their dtypes as the
// entries say, and fails where a known dtype is contradicted. A Triton config's entry may have a
// name that the package does not know, if dtypes, shapes and the other entries leave it one tensor.
absl::StatusOr<std::vector<const TensorConfig*>> ApplyConfigs(const std::string& role,
                                                              std::span<const TensorConfig> configs,
                                                              std::vector<TensorSpec>& specs);

}  // namespace aotiserve
