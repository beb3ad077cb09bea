// To stage inputs is to lay them one after another in a block of memory, ready for a run.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

// Each input starts at a multiple of this, as vector kernels assume.
inline constexpr size_t kAlignment = 64;
constexpr size_t AlignUp(size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

struct StagedInput {
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;               // What the model was compiled for. Empty if that is row-major.
  std::span<std::byte> bytes;  // Row-major. The model may write to them.
};

// A tensor's place in a block. Unlike an address, it means the same to another process.
struct Placement {
  bool present = true;  // False for None.
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;
  size_t offset = 0;
  size_t size = 0;
};
using Layout = std::vector<Placement>;

// From inputs that lie in `memory` to their places in it, and back.
Layout Place(std::span<const StagedInput> inputs, const std::byte* memory);
std::vector<StagedInput> Locate(const Layout& layout, std::span<std::byte> memory);

// A model may read past its inputs at sizes that no probe has tried. It must then find no other
// request's bytes, so staging memory has a wide margin of zeros on both sides, and then a page that
// cannot be read. This maps `bytes` of `fd` so, or of fresh memory for -1. Empty if it fails.
std::span<std::byte> MapStaging(size_t bytes, int fd = -1);
void UnmapStaging(std::span<std::byte> memory);

// Zeroes what earlier runs have left after the inputs of the next.
class StaleBytes {
 public:
  // Gives the first `bytes` of `memory`.
  std::span<std::byte> WipeAfter(size_t bytes, std::span<std::byte> memory);

 private:
  size_t used_ = 0;
};

// The size of the block that `layout` needs.
size_t Extent(const Layout& layout);

}  // namespace aotiserve
