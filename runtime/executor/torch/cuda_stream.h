// One instance's queue of GPU work, and the memory that belongs to it.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>
#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>

#include "runtime/executor/failure.h"

namespace aotiserve {

// Torch caches freed GPU memory for the stream that allocated it. So a stream that has run its
// largest shape never calls cudaMalloc again, and a tensor may be freed as soon as the work that
// reads it is queued. One thread uses a stream at a time.
class CudaStream {
 public:
  // `device` must be the current one. Throws what torch throws.
  explicit CudaStream(c10::DeviceIndex device);
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  // Gives its cache back to the driver. The other streams keep theirs.
  ~CudaStream();

  const c10::cuda::CUDAStream& get() const { return stream_; }

  // Calls `work` with this as the current stream.
  FailureOr<> Enqueue(absl::FunctionRef<void()> work);
  // Waits for this stream's work alone. Any failure is kDeviceLost.
  FailureOr<> Wait();

  // Call these two inside Enqueue.
  // Sets every byte of the cache, so that a model which reads memory it never wrote shows it.
  void FillCache(int byte) const;
  // Doubles the part of the cache that holds tensors of up to 1 MiB. A middling shape can need more
  // of it than the largest, whose tensors are too large to go there.
  void GrowSmallCache() const;

 private:
  struct Block {
    c10::DataPtr data;
    size_t size;
  };
  // Allocates all of the cache, which has it back when the result is destroyed.
  std::vector<Block> TakeCache() const;

  c10::cuda::CUDAStream stream_;
  cudaEvent_t done_ = nullptr;
  std::mutex enqueuing_;
};

// Host memory that the GPU can copy to and from while the CPU goes on. Torch's allocator for it
// would keep every size that it was ever asked for.
class PinnedMemory {
 public:
  // Asking for more `bytes` than ever before moves the memory. Throws what torch throws.
  std::span<std::byte> Reserve(size_t bytes);
  // Goes back to the size that `bytes` take, if it has grown past that and past kKeptStaging.
  void ShrinkTo(size_t bytes);
  size_t size() const { return size_; }

 private:
  std::unique_ptr<void, decltype(&cudaFreeHost)> data_ = {nullptr, cudaFreeHost};
  size_t size_ = 0;
};

}  // namespace aotiserve
