// The gzip and deflate codings of a body.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace aotiserve {

// Takes either coding. It stops at `limit` bytes, with TooLarge.
absl::StatusOr<std::string> Inflate(std::string_view packed, size_t limit);

// `coding` is "gzip" or "deflate".
std::string Deflate(std::string_view bytes, std::string_view coding);

}  // namespace aotiserve
