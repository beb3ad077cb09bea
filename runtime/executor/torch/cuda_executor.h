// A model on a GPU, and its instances.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <torch/csrc/inductor/aoti_runner/model_container_runner_cuda.h>

#include "runtime/executor/load.h"
#include "runtime/executor/torch/cuda_graph.h"
#include "runtime/executor/torch/cuda_stream.h"

namespace aotiserve {

class CudaRunner final : public torch::inductor::AOTIModelContainerRunnerCuda {
 public:
  CudaRunner(const Library& library, c10::Device gpu, int instances);

  // A run that a CUDA graph can record. No other thread may use the runner meanwhile.
  std::vector<at::Tensor> RunInCapture(std::vector<at::Tensor> arguments, cudaStream_t stream);
  // For a library with graphs of its own. The second call with a shape captures, and it and later
  // ones replay.
  std::vector<at::Tensor> RunOwnGraph(const std::vector<at::Tensor>& arguments,
                                      cudaStream_t stream);
};

// What the instances of one model on one GPU share.
struct CudaModel {
  explicit CudaModel(ExecutorOptions given) : options(std::move(given)) {}
  CudaModel(const CudaModel&) = delete;
  CudaModel& operator=(const CudaModel&) = delete;
  ~CudaModel();

  const ExecutorOptions options;
  std::deque<CudaStream> streams;  // One for each instance. They outlive the runner's memory.
  std::shared_ptr<CudaRunner> runner;
  bool runner_is_warm = false;
  // In bytes, once the weights were loaded.
  int64_t allocated_at_load = 0;
  size_t free_at_load = 0;
};

// A run queues one copy to the GPU, the model and the copies back, and then waits once. Warm it up
// on the thread that will run it, since cuBLAS and cuDNN keep state for each thread.
class CudaExecutor final : public Executor {
 public:
  // `stream` is one of the model's.
  CudaExecutor(std::shared_ptr<CudaModel> model, CudaStream& stream)
      : model_(std::move(model)), stream_(stream) {}
  ~CudaExecutor() override;

  FailureOr<std::span<std::byte>> Reserve(size_t bytes) override;
  FailureOr<Outputs> Run(std::span<const StagedInput> inputs) override;
  void Shrink() override;
  FailureOr<WarmUpReport> WarmUp(const WarmUpPlan& plan) override;
  std::shared_ptr<void> Pin(std::span<std::byte> memory) override;

 private:
  using Inputs = std::span<const StagedInput>;
  using Tensors = std::vector<at::Tensor>;
  using SavedWeights = std::vector<std::pair<at::Tensor, at::Tensor>>;  // Each with its copy.

  struct Graph {
    at::Tensor gpu_inputs;          // Where it reads them.
    std::optional<CudaGraph> ours;  // Nothing if the library holds the graph.
  };

  // Replays `graph`, unless it is null.
  FailureOr<Outputs> Execute(Inputs inputs, const Graph* graph);
  // These three only queue work.
  Tensors Launch(Inputs inputs, const Graph* graph);
  void GrowGpuInputs(Inputs inputs);
  void CopyToHost(Tensors& results);
  // Views of `inputs` as they lie in `gpu_inputs`.
  Tensors Arguments(Inputs inputs, const at::Tensor& gpu_inputs) const;

  // `memory` holds the inputs of each run.
  FailureOr<> RunAll(const WarmUpPlan& plan, std::span<std::byte> memory,
                     const SavedWeights& saved_weights);
  // An error from these three is the reason to run without graphs.
  absl::Status CaptureAll(const WarmUpPlan& plan, std::span<std::byte> memory);
  absl::Status Capture(Inputs inputs, c10::MempoolId_t pool, Graph& graph);
  absl::Status CheckReplay(const WarmUpPlan& plan, const Layout& size, std::span<std::byte> memory,
                           const Graph& graph);

  // First, so that it is destroyed after all that holds GPU memory.
  const std::shared_ptr<CudaModel> model_;
  CudaStream& stream_;
  PinnedMemory staging_;
  PinnedMemory host_outputs_;
  size_t warm_input_bytes_ = 0;
  size_t warm_output_bytes_ = 0;
  at::Tensor gpu_inputs_;
  // Of the last run in each block of GPU inputs, since graphs keep one that has been outgrown.
  std::map<const void*, size_t> staged_bytes_;
  std::map<std::vector<Shape>, Graph> graphs_;
  int probe_runs_ = 0;
};

}  // namespace aotiserve
