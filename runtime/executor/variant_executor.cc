#include "runtime/executor/variant_executor.h"

#include <algorithm>

namespace aotiserve {

FailureOr<Outputs> VariantExecutor::Run(std::span<const StagedInput> inputs) {
  const auto fits = [](const std::vector<Interval>& axes, const StagedInput& input) {
    return std::ranges::equal(axes, input.shape, &Interval::Contains);
  };
  for (const auto& [sizes, variant] : variants_) {
    if (std::ranges::equal(sizes, inputs, fits)) return variant->Run(inputs);
  }
  return general_->Run(inputs);
}

}  // namespace aotiserve
