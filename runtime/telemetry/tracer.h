// Records traces for OpenTelemetry. docs/monitoring.md describes the spans. The implementation is
// in tracing.so, beside the program, which is opened only if the environment asks for traces.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "runtime/telemetry/log.h"

namespace aotiserve {

// Its times are those of MonotonicNow.
struct TracedBatch {
  absl::Time start;
  absl::Time end;
  int64_t requests = 0;
  int64_t rows = 0;
  std::span<RequestSpan* const> spans;  // Of those requests that are traced.
};

// One request, from its arrival to its reply. Thread-safe.
class RequestSpan {
 public:
  virtual ~RequestSpan() = default;

  // Call this on any one of the batch's spans. It records the wait and the run of them all.
  virtual void RecordBatch(const TracedBatch& batch) = 0;
  // A span within this one, for a step of a pipeline.
  virtual std::unique_ptr<RequestSpan> StartStep(std::string_view model, int64_t version) = 0;
  virtual void End(const absl::Status& result) = 0;
};

// Thread-safe, and only Flush waits for the collector.
class Tracer {
 public:
  virtual ~Tracer() = default;

  // Null if the request is not sampled.
  virtual std::unique_ptr<RequestSpan> StartRequest(std::string_view model, int64_t version,
                                                    TraceContext trace) = 0;
  virtual void Flush(absl::Duration patience) = 0;
};

// What tracing.so exports, as `kAotiserveTracing`. It gives null after a warning if it cannot
// follow the environment.
using MakeTracer = Tracer* (*)(void (*warn)(std::string_view));

// Null if traces are off. A tracer is never destroyed, since that would wait for its collector.
Tracer* OpenTracer();

}  // namespace aotiserve
