// The words of the Open Inference Protocol that are the same over gRPC and HTTP.
#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "server/api/calls.h"

namespace aotiserve {

// "FP32" and the like. "BYTES" stands for both kinds of text.
std::string_view DatatypeOf(DType dtype);
absl::StatusOr<DType> ParseDatatype(std::string_view datatype);

// Nothing for an empty version. NOT_FOUND for one that is no number, since no model has it.
absl::StatusOr<std::optional<int64_t>> DecodeVersion(std::string_view version);

// A value in `parameters`. An integer is an int64_t only if it is negative, and the monostate
// stands for any other type.
using Parameter = std::variant<std::monostate, bool, uint64_t, int64_t, std::string_view>;

absl::StatusOr<uint64_t> AsCount(std::string_view key, const Parameter& value);

// Each ignores a key that it does not know, unless that would change what the client gets.
absl::Status ApplyRequestParameter(std::string_view key, const Parameter& value, InferCall& call);
absl::Status CheckInputParameter(std::string_view key);
// For the last of the call's `outputs`.
absl::Status ApplyOutputParameter(std::string_view key, const Parameter& value, InferCall& call);

}  // namespace aotiserve
