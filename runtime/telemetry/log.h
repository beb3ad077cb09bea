// The log, on stderr.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/status.h>

#include "runtime/telemetry/receipt.h"

namespace aotiserve {

enum class LogFormat : uint8_t { kText, kJson };

class RequestSpan;

// What identifies a request. Any field may be empty. All are borrowed, and stay valid until the
// reply.
struct TraceContext {
  std::string_view id;
  std::string_view traceparent;     // The W3C header.
  RequestSpan* span = nullptr;      // Only if the request is traced.
  ComputeClock* compute = nullptr;  // Only if someone will ask.
};

std::string NewRequestId();

// Call this once. It throttles libraries' lines, since a client can make gRPC write some.
void StartLog(LogFormat format);

// From now on a reader that stalls blocks no thread, and lines are dropped instead. This starts a
// thread. Call it before any other starts, and FlushLog before the process ends.
void StopWaitingForLogReader();
void FlushLog();  // It gives up after a second.
int64_t DroppedLogLines();

// As Throttle::Admit, with a throttle for each topic. No client may choose a topic.
std::optional<std::string> AdmitLine(const std::string& topic);

// Each model has a throttle of its own for each status code. `listed_model` is empty unless the
// server lists that model, so that no client can add a throttle. A private cause is always logged.
void LogFailedRequest(std::string_view listed_model, const absl::Status& why, TraceContext trace);

// One line that says how a request ended, with nothing of what it held.
void LogRequest(std::string_view model, absl::StatusCode code, const Receipt& receipt,
                std::string_view id, bool is_slow);

// Prints `problem`, and returns the exit status for it.
int Fail(std::string_view problem);

}  // namespace aotiserve
