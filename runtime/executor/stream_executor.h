// Runs a model on a device that works asynchronously. It has no CUDA in it, so that its ordering
// can be tested on a CPU.
#pragma once

#include <memory>

#include "runtime/executor/executor.h"

namespace aotiserve {

// A queue of device work for one instance. Only Wait blocks, so until it returns the device may
// still read the staging buffer and write the outputs.
class Stream {
 public:
  virtual ~Stream() = default;

  // Host memory that the device can copy from asynchronously. It replaces what was pinned before.
  virtual absl::StatusOr<std::span<std::byte>> Pin(size_t bytes) = 0;

  virtual absl::Status CopyIn(std::span<const StagedInput> inputs) = 0;
  virtual absl::Status Launch() = 0;
  virtual absl::StatusOr<Outputs> CopyOut() = 0;

  // Waits for this stream's work alone, then frees the run's device memory.
  virtual absl::Status Wait() = 0;
};

class StreamExecutor final : public Executor {
 public:
  explicit StreamExecutor(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}

  absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) override;
  absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) override;

 private:
  absl::StatusOr<std::vector<StagedInput>> Pinned(std::span<const StagedInput> inputs);
  absl::StatusOr<Outputs> Enqueue(std::span<const StagedInput> inputs);

  std::unique_ptr<Stream> stream_;
  std::span<std::byte> staging_;
};

}  // namespace aotiserve
