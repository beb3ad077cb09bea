// What the instances of one model on one GPU share.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include <torch/csrc/inductor/aoti_runner/model_container_runner_cuda.h>

#include "runtime/executor/load.h"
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

struct CudaModel {
  explicit CudaModel(LoadOrder load_order) : order(std::move(load_order)) {}
  CudaModel(const CudaModel&) = delete;
  CudaModel& operator=(const CudaModel&) = delete;
  ~CudaModel();

  const LoadOrder order;
  std::deque<CudaStream> streams;  // One for each instance. They outlive the runner's memory.
  std::shared_ptr<CudaRunner> runner;
  bool runner_is_warm = false;
  // In bytes, once the weights were loaded.
  int64_t allocated_at_load = 0;
  size_t free_at_load = 0;
};

}  // namespace aotiserve
