#include <ATen/Context.h>
#include <ATen/DynamicLibrary.h>
#include <absl/base/no_destructor.h>
#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/version.h>

#include "runtime/executor/gpus.h"
#include "runtime/executor/torch/backend.h"
#include "runtime/executor/torch/cuda_executor.h"
#include "runtime/executor/torch/runner.h"

namespace aotiserve {
namespace {

// A CUDA package links the driver itself, so ask before loading it.
absl::Status CheckDevice(const BuiltFor& built_for, int device) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it needs a CUDA GPU, and this machine has none that works (", cudaGetErrorString(error),
        "); serve it on a machine with a GPU and its driver, or export the model on the CPU"));
  }
  RETURN_IF_ERROR(CheckGpuExists(device, count));
  int major = 0;
  int minor = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return CheckGpu(built_for.gpu_code, major * 10 + minor);
}

}  // namespace

CudaRunner::CudaRunner(const Library& library, c10::Device gpu, int instances)
    : AOTIModelContainerRunnerCuda(library.file, instances, gpu.str(), library.kernel_folder) {
#if TORCH_VERSION_MINOR >= 16
  // Each model in the pool has its own graphs, so each stream must keep to one.
  if (library.has_own_graphs) set_use_stream_affinity(true);
#endif
}

// The usual entry point records an event, which a capture forbids. In torch 2.11 this one takes the
// first slot of the list of idle models even if the list is empty. The slot still names a model.
std::vector<at::Tensor> CudaRunner::RunInCapture(std::vector<at::Tensor> arguments,
                                                 cudaStream_t stream) {
  const absl::Cleanup restore = [this, usual = run_func_] { run_func_ = usual; };
  run_func_ = reinterpret_cast<decltype(run_func_)>(
      model_so_->sym("AOTInductorModelContainerRunSingleThreaded"));
  return boxed_run(std::move(arguments), stream);
}

std::vector<at::Tensor> CudaRunner::RunOwnGraph(const std::vector<at::Tensor>& arguments,
                                                cudaStream_t stream) {
#if TORCH_VERSION_MINOR >= 16
  return run_with_lazy_cuda_graphs(arguments, stream);
#else
  return run(arguments, stream);  // Never reached, since this torch cannot load such a library.
#endif
}

CudaModel::~CudaModel() {
  if (runner == nullptr) return;
  const bool freed =
      streams.front().Wait().ok() && streams.front().Enqueue([&] { runner.reset(); }).ok();
  // Once the GPU has failed, the runner's destructor would throw.
  if (!freed) std::ignore = absl::NoDestructor(std::move(runner));
}

absl::StatusOr<LoadedLibrary> LoadOnCuda(const ExecutorOptions& options) {
  const Library& library = options.library;
  RETURN_IF_ERROR(CheckDevice(library.built_for, options.device.index));
  at::globalContext().lazyInitDevice(at::kCUDA);
  if (library.tf32 != Tf32::kDefault) {
    at::globalContext().setAllowTF32CuBLAS(library.tf32 == Tf32::kOn);
    at::globalContext().setAllowTF32CuDNN(library.tf32 == Tf32::kOn);
  }
  const c10::Device gpu(at::kCUDA, static_cast<c10::DeviceIndex>(options.device.index));
  const c10::cuda::CUDAGuard current(gpu);

  const auto model = std::make_shared<CudaModel>(options);
  for (int i = 0; i < options.instances; ++i) model->streams.emplace_back(gpu.index());
  std::shared_ptr<Runner> runner = std::make_shared<CudaRunner>(library, gpu, options.instances);
  ASSIGN_OR_RETURN(LoadedLibrary loaded, Prepare(library, gpu, runner));
  model->runner = std::static_pointer_cast<CudaRunner>(runner);
  // Weights travel on the default stream, which the instances' streams do not wait for.
  c10::cuda::getDefaultCUDAStream(gpu.index()).synchronize();

  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&model->free_at_load, &total));
  model->allocated_at_load =
      c10::cuda::CUDACachingAllocator::getDeviceStats(gpu.index()).allocated_bytes[0].current;
  for (CudaStream& stream : model->streams) {
    loaded.instances.push_back(std::make_unique<CudaExecutor>(model, stream));
  }
  return loaded;
}

}  // namespace aotiserve
