#include "runtime/executor/staging.h"

#include <algorithm>

namespace aotiserve {

Layout Place(std::span<const StagedInput> inputs, const std::byte* memory) {
  Layout layout;
  for (const StagedInput& input : inputs) {
    layout.push_back({.dtype = input.dtype,
                      .shape = input.shape,
                      .strides = input.strides,
                      .offset = static_cast<size_t>(input.bytes.data() - memory),
                      .size = input.bytes.size()});
  }
  return layout;
}

std::vector<StagedInput> Locate(const Layout& layout, std::span<std::byte> memory) {
  std::vector<StagedInput> inputs;
  inputs.reserve(layout.size());
  for (const Placement& in : layout) {
    inputs.push_back({in.dtype, in.shape, in.strides, memory.subspan(in.offset, in.size)});
  }
  return inputs;
}

size_t Extent(const Layout& layout) {
  size_t extent = 0;
  for (const Placement& tensor : layout) extent = std::max(extent, tensor.offset + tensor.size);
  return AlignUp(extent);
}

}  // namespace aotiserve
