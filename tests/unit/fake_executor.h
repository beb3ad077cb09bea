// An executor for RowsSignature whose model is a function.
#pragma once

#include <algorithm>
#include <functional>

#include "runtime/executor/executor.h"

namespace aotiserve {

using Forward = std::function<FailureOr<Tensor>(const Tensor&)>;

class FakeExecutor final : public Executor {
 public:
  explicit FakeExecutor(Forward forward) : forward_(std::move(forward)) {}

  FailureOr<std::span<std::byte>> Reserve(size_t bytes) override {
    staging_.resize(bytes);
    return std::span(staging_);
  }

  FailureOr<Outputs> Run(std::span<const StagedInput> inputs) override {
    const Tensor x = Tensor::CopyOf(inputs[0].dtype, inputs[0].shape, inputs[0].bytes);
    std::ranges::fill(staging_, std::byte{0xff});  // A model may write to its input.
    ASSIGN_OR_FAIL(const Tensor, y, forward_(x));
    output_.assign(y.bytes.begin(), y.bytes.end());
    return Outputs{Tensor{y.dtype, y.shape, output_}};  // Borrowed, as a worker's outputs are.
  }

  void SetExclusive(bool on) override { exclusive = on; }

  bool exclusive = false;

 private:
  Forward forward_;
  std::vector<std::byte> staging_;
  std::vector<std::byte> output_;
};

}  // namespace aotiserve
