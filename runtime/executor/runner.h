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

// Calls `work`, and turns what it throws and prints into one of Executor::Run's errors.
absl::Status Guarded(absl::FunctionRef<void()> work);

// `input` on `device`, in the layout that was compiled. A view of its bytes, where that will do. A
// copy to a GPU is asynchronous.
at::Tensor ToTorch(const StagedInput& input, c10::Device device);

// Views of dense host tensors.
absl::StatusOr<Outputs> FromTorch(const std::vector<at::Tensor>& tensors);

}  // namespace aotiserve
