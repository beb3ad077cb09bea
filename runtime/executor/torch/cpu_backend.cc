#include <bit>

#include <ATen/Parallel.h>
#include <ATen/cpu/Utils.h>
#include <absl/status/status_macros.h>
#include <torch/csrc/inductor/aoti_runner/model_container_runner_cpu.h>

#include "runtime/base/resources.h"
#include "runtime/executor/torch/backend.h"
#include "runtime/executor/torch/runner.h"

namespace aotiserve {
namespace {

// OpenMP counts the machine's cores, not the container's, and keeps the count for each thread.
void UseThreads(int threads) {
  static const int kUsual = std::min(at::get_num_threads(), UsableCores());
  thread_local bool done = false;
  if (std::exchange(done, true)) return;
  at::internal::lazy_init_num_threads();  // Or it would later apply another model's count.
  at::set_num_threads(threads > 0 ? threads : kUsual);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(std::shared_ptr<Runner> runner, const ExecutorOptions& options)
      : runner_(std::move(runner)),
        threads_(options.library.threads),
        max_output_size_(options.max_output_size) {}

  ~CpuExecutor() override { UnmapStaging(staging_); }

  FailureOr<std::span<std::byte>> Reserve(size_t bytes) override {
    if (staging_.size() < bytes) {
      UnmapStaging(staging_);
      staging_ = MapStaging(std::bit_ceil(bytes));
      if (staging_.empty()) {
        return Failure{Failure::Kind::kOutOfMemory, "the model ran out of memory"};
      }
    }
    return stale_.WipeAfter(bytes, staging_);
  }

  void Shrink() override {
    if (std::ssize(staging_) > kKeptStaging) UnmapStaging(std::exchange(staging_, {}));
  }

  FailureOr<Outputs> Run(std::span<const StagedInput> inputs) override {
    std::vector<at::Tensor> results;
    FailureOr<> size;
    RETURN_IF_FAILED(CatchFailure([&] {
      UseThreads(threads_);
      std::vector<at::Tensor> arguments;
      arguments.reserve(inputs.size());
      for (const StagedInput& input : inputs) {
        arguments.push_back(ToTorch(input, input.bytes.data(), at::kCPU));
      }
      results = runner_->boxed_run(std::move(arguments));
      size = CheckOutputSize(DenseBytes(results), max_output_size_);
      if (!size.ok()) return;
      for (at::Tensor& result : results) {
        if (!result.defined()) continue;
        // Torch can resize only what it allocated. The rest views our staging or a buffer.
        const bool borrowed = !result.storage().resizable();
        result = borrowed ? result.clone(at::MemoryFormat::Contiguous) : result.contiguous();
      }
    }));
    RETURN_IF_FAILED(size);
    return FromTorch(results);
  }

 private:
  std::shared_ptr<Runner> runner_;
  int threads_;
  int64_t max_output_size_;
  std::span<std::byte> staging_;
  StaleBytes stale_;
};

}  // namespace

absl::StatusOr<LoadedLibrary> LoadOnCpu(const ExecutorOptions& options) {
  at::cpu::init_amx();  // Linux kills a process that uses these instructions without asking.
  const Library& library = options.library;
  std::shared_ptr<Runner> runner = std::make_shared<torch::inductor::AOTIModelContainerRunnerCpu>(
      library.file, options.instances);
  ASSIGN_OR_RETURN(LoadedLibrary loaded, Prepare(library, at::kCPU, runner));
  for (int i = 0; i < options.instances; ++i) {
    loaded.instances.push_back(std::make_unique<CpuExecutor>(runner, options));
  }
  return loaded;
}

}  // namespace aotiserve
