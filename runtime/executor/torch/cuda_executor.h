// One instance of a model on a GPU.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/executor/executor.h"
#include "runtime/executor/torch/cuda_graph.h"
#include "runtime/executor/torch/cuda_model.h"

namespace aotiserve {

// A run queues one copy to the GPU, the model and the copies back, and then waits once. Warm it up
// on the thread that will run it, since cuBLAS and cuDNN keep state for each thread.
class CudaExecutor final : public Executor {
 public:
  // `stream` is one of the model's.
  CudaExecutor(std::shared_ptr<CudaModel> model, CudaStream& stream)
      : model_(std::move(model)), stream_(stream) {}
  ~CudaExecutor() override;

  absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) override;
  absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) override;
  absl::StatusOr<WarmUpReport> WarmUp(const WarmUpPlan& plan) override;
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
  absl::StatusOr<Outputs> Execute(Inputs inputs, const Graph* graph);
  // These three only queue work.
  Tensors Launch(Inputs inputs, const Graph* graph);
  void GrowGpuInputs(Inputs inputs);
  void CopyToHost(Tensors& results);
  // Views of `inputs` as they lie in `gpu_inputs`.
  Tensors Arguments(Inputs inputs, const at::Tensor& gpu_inputs) const;

  // `memory` holds the inputs of each run.
  absl::Status RunAll(const WarmUpPlan& plan, std::span<std::byte> memory,
                      const SavedWeights& saved_weights);
  absl::Status CaptureAll(const WarmUpPlan& plan, std::span<std::byte> memory);
  absl::Status Capture(Inputs inputs, c10::MempoolId_t pool, Graph& graph);
  absl::Status CheckReplay(const WarmUpInput& input, const Layout& size,
                           std::span<std::byte> memory, const Graph& graph);

  // First, so that it is destroyed after all that holds GPU memory.
  const std::shared_ptr<CudaModel> model_;
  CudaStream& stream_;
  PinnedMemory staging_;
  PinnedMemory host_outputs_;
  at::Tensor gpu_inputs_;
  std::map<std::vector<Shape>, Graph> graphs_;
  int probe_runs_ = 0;
};

}  // namespace aotiserve
