// What the CPU and CUDA executors share: torch's runner, and tensors on their way in and out.
#pragma once

#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/functional/function_ref.h>
#include <torch/csrc/inductor/aoti_runner/model_container_runner.h>

#include "runtime/executor/load.h"

namespace aotiserve {

// A pool with one model for each instance. It loses wake-ups after a throw, so its callers must
// never outnumber its models.
using Runner = torch::inductor::AOTIModelContainerRunner;

// Gives `runner` the weights that are stored outside its library, and describes it. The caller adds
// the instances, which keep `runner` alive.
absl::StatusOr<LoadedLibrary> Prepare(const Library& library, c10::Device device,
                                      std::shared_ptr<Runner>& runner);

// Calls `work`, and turns what it throws and prints into a Failure.
FailureOr<> CatchFailure(absl::FunctionRef<void()> work);

// A dense tensor over memory that it does not own.
at::Tensor ViewOf(void* data, at::IntArrayRef sizes, at::TensorOptions options);

// `input`, whose bytes are at `data` on `device`, in the layout that was compiled. A view of those
// bytes, where that will do.
at::Tensor ToTorch(const StagedInput& input, void* data, c10::Device device);

// What `tensors` take once they are dense.
double DenseBytes(const std::vector<at::Tensor>& tensors);

// Views of dense host tensors. The results of ViewOf stay borrowed.
FailureOr<Outputs> FromTorch(const std::vector<at::Tensor>& tensors);

}  // namespace aotiserve
