#include "runtime/executor/staging.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

namespace aotiserve {
namespace {

constexpr size_t kZeros = size_t{256} << 20;  // They take addresses, and no memory.
constexpr size_t kMargin = kZeros + (1 << 20);

}  // namespace

std::span<std::byte> MapStaging(size_t bytes, int fd) {
  constexpr int kFresh = MAP_PRIVATE | MAP_ANONYMOUS;
  void* whole = mmap(nullptr, bytes + 2 * kMargin, PROT_NONE, kFresh | MAP_NORESERVE, -1, 0);
  if (whole == MAP_FAILED) return {};
  const std::span memory(static_cast<std::byte*>(whole) + kMargin, bytes);
  if (mprotect(memory.data() - kZeros, bytes + 2 * kZeros, PROT_READ) == 0 &&
      mmap(memory.data(), bytes, PROT_READ | PROT_WRITE, MAP_FIXED | (fd < 0 ? kFresh : MAP_SHARED),
           fd, 0) != MAP_FAILED) {
    return memory;
  }
  UnmapStaging(memory);
  return {};
}

void UnmapStaging(std::span<std::byte> memory) {
  if (!memory.empty()) munmap(memory.data() - kMargin, memory.size() + 2 * kMargin);
}

std::span<std::byte> StaleBytes::WipeAfter(size_t bytes, std::span<std::byte> memory) {
  const size_t end = std::min(std::exchange(used_, bytes), memory.size());
  if (end > bytes) std::ranges::fill(memory.subspan(bytes, end - bytes), std::byte{0});
  return memory.first(bytes);
}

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
