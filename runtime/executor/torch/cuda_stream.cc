#include "runtime/executor/torch/cuda_stream.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <set>

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <absl/base/no_destructor.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "runtime/executor/torch/runner.h"

namespace aotiserve {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

// Torch keeps tensors up to this size apart from larger ones.
constexpr size_t kLargestSmallTensor = 1 << 20;

std::mutex all_streams_mutex;
absl::NoDestructor<std::set<CudaStream*>> all_streams;

// Torch's own pool has 32 streams, so two models could share one, with its queue and its cache.
c10::cuda::CUDAStream NewStream(c10::DeviceIndex device) {
  cudaStream_t stream = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return c10::cuda::getStreamFromExternal(stream, device);
}

// What `stream` has from cudaMalloc, outside graphs. Only torch's usual allocator can tell.
std::vector<allocator::SegmentInfo> SegmentsOf(cudaStream_t stream) {
  if (allocator::name() != "native") return {};
  std::vector<allocator::SegmentInfo> segments = allocator::snapshot().segments;
  std::erase_if(segments, [&](const allocator::SegmentInfo& segment) {
    return segment.stream != stream || segment.owner_private_pool_id != c10::MempoolId_t(0, 0);
  });
  return segments;
}

// Torch keeps a workspace for each stream that ever called cuBLAS, for the life of the process.
void FreeWorkspaces(at::cuda::WorkspaceMapWithMutex& workspaces, cudaStream_t stream) {
  const std::lock_guard lock(workspaces.mutex);
  std::erase_if(workspaces.map, [&](const auto& entry) { return get<1>(entry.first) == stream; });
}

}  // namespace

CudaStream::CudaStream(c10::DeviceIndex device) : stream_(NewStream(device)) {
  // A blocking event lets the waiting thread sleep, where the default spins a core.
  C10_CUDA_CHECK(cudaEventCreateWithFlags(&done_, cudaEventBlockingSync | cudaEventDisableTiming));
  const std::lock_guard lock(all_streams_mutex);
  all_streams->insert(this);
}

CudaStream::~CudaStream() {  // NOLINT(bugprone-exception-escape): Wait checks its FailureOr.
  const std::lock_guard lock(all_streams_mutex);
  all_streams->erase(this);
  if (!Wait().ok()) return;
  std::ignore = CatchFailure([&] {
    const c10::cuda::CUDAGuard current(stream_.device());
    FreeWorkspaces(at::cuda::cublas_handle_stream_to_workspace(), stream_);
    FreeWorkspaces(at::cuda::cublaslt_handle_stream_to_workspace(), stream_);
    // Torch can only empty all caches at once, so the others' are in use for that moment.
    std::vector<std::unique_lock<std::mutex>> paused;
    std::vector<std::vector<Block>> kept;
    for (CudaStream* other : *all_streams) {
      paused.emplace_back(other->enqueuing_);
      kept.push_back(other->TakeCache());
    }
    allocator::emptyCache();
    at::getHostAllocator(at::kCUDA)->empty_cache();
    C10_CUDA_CHECK(cudaEventDestroy(done_));
    C10_CUDA_CHECK(cudaStreamDestroy(stream_));
  });
}

// The model allocates and calls cuBLAS on the current stream, whichever one it is handed.
FailureOr<> CudaStream::Enqueue(absl::FunctionRef<void()> work) {
  const std::lock_guard lock(enqueuing_);
  return CatchFailure([&] {
    const c10::cuda::CUDAStreamGuard current(stream_);
    work();
  });
}

FailureOr<> CudaStream::Wait() {
  const FailureOr<> waited = CatchFailure([&] {
    const c10::cuda::CUDAGuard current(stream_.device());
    C10_CUDA_CHECK(cudaEventRecord(done_, stream_));
    C10_CUDA_CHECK(cudaEventSynchronize(done_));
  });
  if (waited.ok()) return {};
  return Failure{Failure::Kind::kDeviceLost, waited.failure().message,
                 waited.failure().safe_values};
}

// Torch gives each request the smallest free block that fits, so the largest must ask first.
std::vector<CudaStream::Block> CudaStream::TakeCache() const {
  std::vector<size_t> sizes;
  for (const allocator::SegmentInfo& segment : SegmentsOf(stream_)) {
    for (const allocator::BlockInfo& block : segment.blocks) {
      for (size_t rest = block.active ? 0 : block.size; rest > 0; rest -= sizes.back()) {
        sizes.push_back(segment.is_large ? rest : std::min(rest, kLargestSmallTensor));
      }
    }
  }
  std::ranges::sort(sizes, std::greater());
  const c10::cuda::CUDAStreamGuard current(stream_);
  std::vector<Block> blocks;
  blocks.reserve(sizes.size());
  for (const size_t size : sizes) blocks.push_back({allocator::get()->allocate(size), size});
  return blocks;
}

void CudaStream::FillCache(int byte) const {
  for (const Block& block : TakeCache()) {
    C10_CUDA_CHECK(cudaMemsetAsync(block.data.get(), byte, block.size, stream_));
  }
}

void CudaStream::GrowSmallCache() const {
  size_t small = 0;
  for (const allocator::SegmentInfo& segment : SegmentsOf(stream_)) {
    if (!segment.is_large) small += segment.total_size;
  }
  std::vector<Block> blocks = TakeCache();
  for (size_t added = 0; added < small; added += kLargestSmallTensor) {
    blocks.push_back({allocator::get()->allocate(kLargestSmallTensor), kLargestSmallTensor});
  }
}

std::span<std::byte> PinnedMemory::Reserve(size_t bytes) {
  if (bytes > size_) {
    const size_t size = std::bit_ceil(bytes);  // Pinning is slow.
    void* data = nullptr;
    C10_CUDA_CHECK(cudaMallocHost(&data, size));
    data_.reset(data);
    size_ = size;
  }
  return {static_cast<std::byte*>(data_.get()), bytes};
}

void PinnedMemory::ShrinkTo(size_t bytes) {
  if (size_ <= std::max<size_t>(std::bit_ceil(bytes), kKeptStaging)) return;
  *this = {};
  Reserve(bytes);
}

}  // namespace aotiserve
