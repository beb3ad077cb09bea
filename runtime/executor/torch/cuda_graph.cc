#include "runtime/executor/torch/cuda_graph.h"

#include <ATen/cuda/CUDAGraph.h>
#include <absl/cleanup/cleanup.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "runtime/executor/torch/runner.h"

namespace aotiserve {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// The allocator of torch 2.11 takes any private pool for a capture. Later ones must be told.
void MarkCapture(auto& cache, c10::DeviceIndex device, bool begun) {
  if constexpr (requires { cache.markCaptureBegin(device); }) {
    begun ? cache.markCaptureBegin(device) : cache.markCaptureEnd(device);
  }
}

}  // namespace

CudaGraph::CudaGraph(c10::cuda::CUDAStream stream, c10::MempoolId_t pool)
    : stream_(stream), pool_(pool) {
  allocator::beginAllocateToPool(stream.device_index(), pool,
                                 [stream](cudaStream_t user) { return user == stream; });
}

// It delegates, so that the destructor releases the pool if the capture throws.
CudaGraph::CudaGraph(c10::cuda::CUDAStream stream, c10::MempoolId_t pool,
                     absl::FunctionRef<std::vector<at::Tensor>()> launch)
    : CudaGraph(stream, pool) {
  const c10::DeviceIndex device = stream.device_index();
  const absl::Cleanup leave_pool = [&] { allocator::endAllocateToPool(device, pool); };
  MarkCapture(*allocator::get(), device, true);
  const absl::Cleanup mark_end = [&] { MarkCapture(*allocator::get(), device, false); };
  cudaGraph_t recorded = nullptr;
  const absl::Cleanup discard = [&] {
    if (recorded != nullptr) cudaGraphDestroy(recorded);
  };

  // In this mode, other threads may go on serving other models.
  C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  try {
    // All are held until the last is dense, or two of them could get the same memory.
    for (at::Tensor& result : launch()) {
      at::Tensor& view = results_.emplace_back();
      if (!result.defined()) continue;
      TORCH_CHECK(result.is_cuda(), "an output is on the CPU");
      result = result.contiguous();
      view = ViewOf(result.data_ptr(), result.sizes(), result.options());
    }
  } catch (const std::exception&) {
    cudaStreamEndCapture(stream, &recorded);
    cudaGetLastError();  // Or the next run would report it.
    throw;
  }
  C10_CUDA_CHECK(cudaStreamEndCapture(stream, &recorded));
  C10_CUDA_CHECK(cudaGraphInstantiate(&graph_, recorded, 0));
}

CudaGraph::~CudaGraph() {
  if (graph_ != nullptr) cudaGraphExecDestroy(graph_);
  allocator::releasePool(stream_.device_index(), pool_);
}

c10::MempoolId_t CudaGraph::NewPool() { return at::cuda::graph_pool_handle(); }

const std::vector<at::Tensor>& CudaGraph::Replay() const {
  C10_CUDA_CHECK(cudaGraphLaunch(graph_, stream_));
  return results_;
}

}  // namespace aotiserve
