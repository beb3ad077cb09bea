#include "runtime/executor/stream_executor.h"

#include <algorithm>
#include <bit>

#include <absl/status/status_macros.h>

namespace aotiserve {

absl::StatusOr<std::span<std::byte>> StreamExecutor::Reserve(size_t bytes) {
  if (bytes > staging_.size()) {
    ASSIGN_OR_RETURN(staging_, stream_->Pin(std::bit_ceil(bytes)));  // Pinning is slow.
  }
  return staging_.first(bytes);
}

// A worker's inputs lie in shared memory, from which the device cannot copy asynchronously.
absl::StatusOr<std::vector<StagedInput>> StreamExecutor::Pinned(
    std::span<const StagedInput> inputs) {
  std::vector<StagedInput> pinned(inputs.begin(), inputs.end());
  if (inputs.empty() || inputs[0].bytes.data() == staging_.data()) return pinned;
  size_t total = 0;
  for (const StagedInput& input : inputs) total += AlignUp(input.bytes.size());
  ASSIGN_OR_RETURN(std::span<std::byte> rest, Reserve(total));
  for (StagedInput& input : pinned) {
    std::ranges::copy(input.bytes, rest.begin());
    input.bytes = rest.first(input.bytes.size());
    rest = rest.subspan(AlignUp(input.bytes.size()));
  }
  return pinned;
}

absl::StatusOr<Outputs> StreamExecutor::Enqueue(std::span<const StagedInput> inputs) {
  RETURN_IF_ERROR(stream_->CopyIn(inputs));
  RETURN_IF_ERROR(stream_->Launch());
  return stream_->CopyOut();
}

absl::StatusOr<Outputs> StreamExecutor::Run(std::span<const StagedInput> inputs) {
  ASSIGN_OR_RETURN(const std::vector<StagedInput> pinned, Pinned(inputs));
  absl::StatusOr<Outputs> outputs = Enqueue(pinned);
  // After a failure too: a copy may still be reading the staging buffer that the next run fills.
  RETURN_IF_ERROR(stream_->Wait());
  return outputs;
}

}  // namespace aotiserve
