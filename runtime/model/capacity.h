// The limits that all models share.
#pragma once

#include <cstdint>

#include <absl/status/status.h>

#include "config/manifest.h"
#include "runtime/executor/mutex.h"

namespace aotiserve {

// Counts the requests that wait or run, and their bytes. Thread-safe.
class Capacity {
 public:
  explicit Capacity(const Limits& limits) : limits_(limits) {}

  // RESOURCE_EXHAUSTED if there is no room for one more request. Each success needs a Release.
  absl::Status Acquire(int64_t bytes);
  void Release(int64_t bytes);

  const Limits& limits() const { return limits_; }

 private:
  const Limits limits_;
  Mutex mutex_;
  int64_t requests_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace aotiserve
