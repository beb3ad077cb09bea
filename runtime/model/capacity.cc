#include "runtime/model/capacity.h"

#include <absl/strings/str_cat.h>

namespace aotiserve {

absl::Status Capacity::Acquire(int64_t bytes) {
  const MutexLock lock(mutex_);
  if (requests_ >= limits_.max_concurrent_streams) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is full, at max_concurrent_streams of ",
                     limits_.max_concurrent_streams, "; retry later"));
  }
  if (bytes > limits_.max_queue_bytes - bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server has no room for it within its max_queue_bytes of ",
                     limits_.max_queue_bytes, "; retry later"));
  }
  ++requests_;
  bytes_ += bytes;
  return absl::OkStatus();
}

void Capacity::Release(int64_t bytes) {
  const MutexLock lock(mutex_);
  --requests_;
  bytes_ -= bytes;
}

}  // namespace aotiserve
