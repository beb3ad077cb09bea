// The log, on stderr.
#pragma once

#include <cstdint>
#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

enum class LogFormat : uint8_t { kText, kJson };

// Libraries' lines are throttled: gRPC writes one for each failed handshake. Call it once.
void StartLog(LogFormat format);

// Throttled for each status code. The client chose `id` and `traceparent`, which may be empty.
void LogFailedRequest(const absl::Status& why, std::string_view id, std::string_view traceparent);

// Prints `problem`, and returns the exit status for it.
int Fail(std::string_view problem);

}  // namespace aotiserve
