// A CUDA graph: the kernels of one run, recorded once so that a single call launches them all.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/functional/function_ref.h>
#include <c10/cuda/CUDAStream.h>

namespace aotiserve {

// Torch's own class cannot recover from a capture that fails. All of this throws what torch throws.
class CudaGraph {
 public:
  // Records what `launch` queues on `stream`, which must be the current one, and runs none of it.
  // Graphs with the same `pool` share their memory, so they must never run at the same time.
  CudaGraph(c10::cuda::CUDAStream stream, c10::MempoolId_t pool,
            absl::FunctionRef<std::vector<at::Tensor>()> launch);
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph();

  static c10::MempoolId_t NewPool();

  // Queues the work again, at the same addresses. The results last until the pool's next replay.
  const std::vector<at::Tensor>& Replay() const;

 private:
  CudaGraph(c10::cuda::CUDAStream stream, c10::MempoolId_t pool);

  c10::cuda::CUDAStream stream_;
  c10::MempoolId_t pool_;
  cudaGraphExec_t graph_ = nullptr;
  // They own nothing, so that the next capture reuses the memory.
  std::vector<at::Tensor> results_;
};

}  // namespace aotiserve
