#include "runtime/executor/warm_up.h"

#include <algorithm>

#include "runtime/tensor/resize.h"

namespace aotiserve {

std::vector<StagedInput> WarmUpInput::StageAs(const Layout& size,
                                              std::span<std::byte> memory) const {
  std::vector<StagedInput> staged = Locate(size, memory);
  for (size_t i = 0; i < staged.size(); ++i) {
    const Placement& own = layout[i];
    const auto values = std::as_bytes(std::span(bytes)).subspan(own.offset, own.size);
    CopyTiled({own.dtype, own.shape, values}, staged[i].shape, staged[i].bytes);
  }
  return staged;
}

size_t WarmUpPlan::MostBytes() const {
  size_t most = 0;
  for (const WarmUpInput& input : inputs) most = std::max(most, Extent(input.layout));
  for (const Layout& size : sizes) most = std::max(most, Extent(size));
  for (const Layout& size : graphs) most = std::max(most, Extent(size));
  return most;
}

}  // namespace aotiserve
