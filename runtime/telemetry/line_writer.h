// Writes lines to a descriptor from a thread of its own, so that a stalled reader stalls nobody.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>

#include <absl/time/time.h>

#include "runtime/base/mutex.h"

namespace aotiserve {

// Its thread may be stuck in a write for good, so never destroy one. Thread-safe.
class LineWriter {
 public:
  static constexpr size_t kMostBytesWaiting = 1 << 20;

  // `describe_loss` gives the line that stands for a number of dropped ones.
  LineWriter(int fd, std::function<std::string(int64_t)> describe_loss);

  // `line` has its newline. While the reader keeps up, it is written by the time that this returns.
  // It is dropped if too many wait.
  void Write(std::string line);
  // Waits until no line does, but no longer than `limit`.
  void Flush(absl::Duration limit);
  int64_t dropped() const;

 private:
  [[noreturn]] void Run();

  const int fd_;
  const std::function<std::string(int64_t)> describe_loss_;
  mutable Mutex mutex_;
  Condition changed_;
  std::deque<std::string> lines_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // With the line that is being written.
  int64_t dropped_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t reported_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace aotiserve
