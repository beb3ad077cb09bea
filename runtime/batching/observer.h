// What batching tells the metrics.
#pragma once

#include <cstdint>

#include <absl/time/time.h>

namespace aotiserve {

// Why a valid request got no result from the model.
enum class Refusal : uint8_t {
  kQueueFull,
  kQueueBytes,
  kTooLate,  // It was predicted to miss its deadline.
  kExpired,
  kCancelled,
  kStopping,
  kDown,        // No instance can run.
  kServerFull,  // A limit for all models together.
};

struct Load {
  int64_t queued = 0;  // Requests.
  int64_t queued_bytes = 0;
  int64_t in_flight = 0;  // Requests that are queued or running.
  int64_t busy_instances = 0;
};

struct RunReport {
  int64_t requests = 0;
  int64_t rows = 0;  // The callers'.
  int64_t filler_rows = 0;
  int64_t bytes = 0;  // The callers'.
  int64_t padding_bytes = 0;
  absl::Duration took;
};

// Called from any thread, at times under the batcher's lock, so each call must be quick.
class BatchObserver {
 public:
  virtual ~BatchObserver() = default;
  virtual void OnLoad(const Load& /*load*/) {}
  virtual void OnRefusal(Refusal /*why*/) {}
  virtual void OnDequeued(absl::Duration /*waited*/) {}
  virtual void OnRun(const RunReport& /*run*/) {}
};

}  // namespace aotiserve
