// An executor for RowsSignature whose model is a function.
#pragma once

#include <algorithm>
#include <functional>

#include "runtime/executor/executor.h"

namespace aotiserve {

using Forward = std::function<absl::StatusOr<Tensor>(const Tensor&)>;

class FakeExecutor final : public Executor {
 public:
  explicit FakeExecutor(Forward forward) : forward_(std::move(forward)) {}

  absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) override {
    staging_.resize(bytes);
    return staging_;
  }

  absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) override {
    const Tensor x = Tensor::CopyOf(inputs[0].dtype, inputs[0].shape, inputs[0].bytes);
    std::ranges::fill(staging_, std::byte{0xff});  // A model may write to its input.
    const absl::StatusOr<Tensor> y = forward_(x);
    if (!y.ok()) return y.status();
    return Outputs{*y};
  }

 private:
  Forward forward_;
  std::vector<std::byte> staging_;
};

}  // namespace aotiserve
