#include "runtime/executor/stream_executor.h"

#include <bit>

#include <absl/status/status_macros.h>

namespace aotiserve {

absl::StatusOr<std::span<std::byte>> StreamExecutor::Reserve(size_t bytes) {
  if (bytes > staging_.size()) {
    ASSIGN_OR_RETURN(staging_, stream_->Pin(std::bit_ceil(bytes)));  // Pinning is slow.
  }
  return staging_.first(bytes);
}

absl::StatusOr<Outputs> StreamExecutor::Enqueue(std::span<const StagedInput> inputs) {
  RETURN_IF_ERROR(stream_->CopyIn(inputs));
  RETURN_IF_ERROR(stream_->Launch());
  return stream_->CopyOut();
}

absl::StatusOr<Outputs> StreamExecutor::Run(std::span<const StagedInput> inputs) {
  absl::StatusOr<Outputs> outputs = Enqueue(inputs);
  // After a failure too: a copy may still be reading the staging buffer that the next run fills.
  RETURN_IF_ERROR(stream_->Wait());
  return outputs;
}

}  // namespace aotiserve
