#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <torch/csrc/inductor/aoti_runner/model_container_runner_cuda.h>

#include "runtime/executor/backend.h"
#include "runtime/executor/runner.h"
#include "runtime/executor/stream_executor.h"

namespace aotiserve {
namespace {

at::Tensor EmptyPinned(at::IntArrayRef sizes, at::ScalarType dtype) {
  return at::empty(sizes, at::TensorOptions(dtype).pinned_memory(true));
}

class CudaStream final : public Stream {
 public:
  // The current device must be `device`.
  CudaStream(std::shared_ptr<Runner> runner, c10::DeviceIndex device,
             std::vector<size_t> cpu_inputs)
      : runner_(std::move(runner)),
        cpu_inputs_(std::move(cpu_inputs)),
        stream_(c10::cuda::getStreamFromPool(false, device)) {
    // A blocking event lets the waiting thread sleep, where the default spins a core.
    C10_CUDA_CHECK(
        cudaEventCreateWithFlags(&done_, cudaEventBlockingSync | cudaEventDisableTiming));
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() override { cudaEventDestroy(done_); }

  absl::StatusOr<std::span<std::byte>> Pin(size_t bytes) override {
    RETURN_IF_ERROR(
        OnStream([&] { staging_ = EmptyPinned({static_cast<int64_t>(bytes)}, at::kByte); }));
    return std::span(static_cast<std::byte*>(staging_.data_ptr()), bytes);
  }

  absl::Status CopyIn(std::span<const StagedInput> inputs) override {
    return OnStream([&] {
      for (const StagedInput& input : inputs) {
        const bool on_cpu = std::ranges::count(cpu_inputs_, arguments_.size()) > 0;
        arguments_.push_back(ToTorch(input, on_cpu ? c10::Device(at::kCPU) : stream_.device()));
      }
    });
  }

  absl::Status Launch() override {
    return OnStream([&] { results_ = runner_->run(arguments_, stream_.stream()); });
  }

  absl::StatusOr<Outputs> CopyOut() override {
    RETURN_IF_ERROR(OnStream([&] {
      for (at::Tensor& result : results_) {
        at::Tensor& host = on_host_.emplace_back();
        if (!result.defined()) continue;
        result = result.contiguous();
        host = EmptyPinned(result.sizes(), result.scalar_type());
        host.copy_(result, /*non_blocking=*/true);
      }
    }));
    return FromTorch(on_host_);
  }

  absl::Status Wait() override {
    const absl::Status status = OnStream([&] {
      C10_CUDA_CHECK(cudaEventRecord(done_, stream_.stream()));
      C10_CUDA_CHECK(cudaEventSynchronize(done_));
    });
    // An error that outlasts the run has broken the context, so no retry can help. Nor is anything
    // freed: for pinned memory that records an event, which would throw in a destructor.
    if (!status.ok()) return absl::InternalError(status.message());
    arguments_.clear();
    results_.clear();
    on_host_.clear();
    return absl::OkStatus();
  }

 private:
  // The model allocates and calls cuBLAS on the current stream, whichever one it is handed.
  absl::Status OnStream(absl::FunctionRef<void()> work) const {
    return Guarded([&] {
      const c10::cuda::CUDAStreamGuard current(stream_);
      work();
    });
  }

  std::shared_ptr<Runner> runner_;
  std::vector<size_t> cpu_inputs_;
  c10::cuda::CUDAStream stream_;
  cudaEvent_t done_ = nullptr;
  at::Tensor staging_;
  // Kept until Wait, so that no allocator hands them out while the stream uses them.
  std::vector<at::Tensor> arguments_;
  std::vector<at::Tensor> results_;
  std::vector<at::Tensor> on_host_;
};

// A CUDA package links the driver itself, so ask before loading it.
absl::Status CheckDevice(const BuiltFor& built_for, int device) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it needs a CUDA GPU, and this machine has none that works (", cudaGetErrorString(error),
        "); serve it on a machine with a GPU and its driver, or export the model on the CPU"));
  }
  if (device >= count) {
    return absl::FailedPreconditionError(absl::StrCat(
        "there is no cuda:", device, "; set `device` to one from cuda:0 to cuda:", count - 1));
  }
  int major = 0;
  int minor = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return CheckGpu(built_for, major * 10 + minor);
}

}  // namespace

absl::StatusOr<LoadedLibrary> LoadOnCuda(const Library& library, int device, int instances) {
  RETURN_IF_ERROR(CheckDevice(library.built_for, device));
  at::globalContext().lazyInitDevice(at::kCUDA);
  if (library.tf32 != Tf32::kDefault) {
    at::globalContext().setAllowTF32CuBLAS(library.tf32 == Tf32::kOn);
    at::globalContext().setAllowTF32CuDNN(library.tf32 == Tf32::kOn);
  }
  const c10::Device gpu(at::kCUDA, static_cast<c10::DeviceIndex>(device));
  const c10::cuda::CUDAGuard current(gpu);
  std::shared_ptr<Runner> runner = std::make_shared<torch::inductor::AOTIModelContainerRunnerCuda>(
      library.file, instances, gpu.str(), library.kernel_folder);
  ASSIGN_OR_RETURN(LoadedLibrary loaded, Prepare(library, gpu, runner));
  // Weights travel on the default stream, which the instances' streams do not wait for.
  c10::cuda::getDefaultCUDAStream(gpu.index()).synchronize();
  for (int i = 0; i < instances; ++i) {
    loaded.instances.push_back(std::make_unique<StreamExecutor>(
        std::make_unique<CudaStream>(runner, gpu.index(), library.cpu_inputs)));
  }
  return loaded;
}

}  // namespace aotiserve
