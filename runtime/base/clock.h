// The clock for deadlines and durations.
#pragma once

#include <chrono>

#include <absl/time/time.h>

namespace aotiserve {

// Unlike absl::Now, this clock never jumps. Only the difference of two readings has a meaning.
inline absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace aotiserve
