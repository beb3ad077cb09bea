#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <absl/status/status_macros.h>
#include <torch/csrc/inductor/aoti_runner/model_container_runner_cpu.h>

#include "runtime/executor/backend.h"
#include "runtime/executor/cpu_quota.h"
#include "runtime/executor/runner.h"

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
  CpuExecutor(std::shared_ptr<Runner> runner, int threads)
      : runner_(std::move(runner)), threads_(threads) {}

  absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) override {
    if (!staging_.defined() || staging_.nbytes() < bytes) {
      RETURN_IF_ERROR(
          Guarded([&] { staging_ = at::empty({static_cast<int64_t>(bytes)}, at::kByte); }));
    }
    return std::span(static_cast<std::byte*>(staging_.data_ptr()), bytes);
  }

  absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) override {
    std::vector<at::Tensor> results;
    RETURN_IF_ERROR(Guarded([&] {
      UseThreads(threads_);
      std::vector<at::Tensor> arguments;
      arguments.reserve(inputs.size());
      for (const StagedInput& input : inputs) arguments.push_back(ToTorch(input, at::kCPU));
      results = runner_->boxed_run(std::move(arguments));
      for (at::Tensor& result : results) {
        if (!result.defined()) continue;
        // Torch can resize only what it allocated. The rest views our staging or a buffer.
        const bool borrowed = !result.storage().resizable();
        result = borrowed ? result.clone(at::MemoryFormat::Contiguous) : result.contiguous();
      }
    }));
    return FromTorch(results);
  }

 private:
  std::shared_ptr<Runner> runner_;
  int threads_;
  at::Tensor staging_;
};

}  // namespace

absl::StatusOr<LoadedLibrary> LoadOnCpu(const Library& library, int instances) {
  std::shared_ptr<Runner> runner =
      std::make_shared<torch::inductor::AOTIModelContainerRunnerCpu>(library.file, instances);
  ASSIGN_OR_RETURN(LoadedLibrary loaded, Prepare(library, at::kCPU, runner));
  for (int i = 0; i < instances; ++i) {
    loaded.instances.push_back(std::make_unique<CpuExecutor>(runner, library.threads));
  }
  return loaded;
}

}  // namespace aotiserve
