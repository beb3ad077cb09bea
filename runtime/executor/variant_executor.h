// Gives each run to the first variant of a model that was compiled for its sizes.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "runtime/executor/executor.h"
#include "runtime/package/library.h"

namespace aotiserve {

// For executors on the CPU, which can read each other's staging buffers.
class VariantExecutor final : public Executor {
 public:
  // `general` takes the runs that fit no variant.
  explicit VariantExecutor(std::unique_ptr<Executor> general) : general_(std::move(general)) {}

  void Add(InputSizes sizes, std::unique_ptr<Executor> variant) {
    variants_.emplace_back(std::move(sizes), std::move(variant));
  }

  FailureOr<std::span<std::byte>> Reserve(size_t bytes) override {
    return general_->Reserve(bytes);
  }
  FailureOr<Outputs> Run(std::span<const StagedInput> inputs) override;
  void Shrink() override { general_->Shrink(); }

 private:
  const std::unique_ptr<Executor> general_;
  std::vector<std::pair<InputSizes, std::unique_ptr<Executor>>> variants_;
};

}  // namespace aotiserve
