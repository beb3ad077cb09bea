#include "runtime/tensor/resize.h"

#include <algorithm>

namespace aotiserve {
namespace {

using Sizes = std::span<const int64_t>;

void Repeat(std::span<const std::byte> pattern, std::span<std::byte> to) {
  if (to.empty() || pattern.empty()) {
    std::ranges::fill(to, std::byte{0});
    return;
  }
  std::copy_n(pattern.begin(), std::min(pattern.size(), to.size()), to.begin());
  for (size_t done = pattern.size(); done < to.size(); done *= 2) {
    std::copy_n(to.begin(), std::min(done, to.size() - done), to.begin() + done);
  }
}

void Copy(std::span<const std::byte> from, Sizes from_shape, std::span<const std::byte> pad,
          std::span<std::byte> to, Sizes to_shape) {
  size_t written = std::min(from.size(), to.size());
  if (written == 0 || to_shape.empty() ||
      std::ranges::equal(from_shape.subspan(1), to_shape.subspan(1))) {
    std::copy_n(from.begin(), written, to.begin());
  } else {
    const size_t from_step = from.size() / from_shape[0];
    const size_t to_step = to.size() / to_shape[0];
    const size_t count = std::min(from_shape[0], to_shape[0]);
    for (size_t i = 0; i < count; ++i) {
      Copy(from.subspan(i * from_step, from_step), from_shape.subspan(1), pad,
           to.subspan(i * to_step, to_step), to_shape.subspan(1));
    }
    written = count * to_step;
  }
  Repeat(pad, to.subspan(written));
}

void Tile(std::span<const std::byte> from, Sizes from_shape, std::span<std::byte> to,
          Sizes to_shape, int64_t first_row) {
  if (from.empty() || to.empty() || to_shape.empty()) return Repeat(from, to);
  const size_t from_step = from.size() / from_shape[0];
  const size_t to_step = to.size() / to_shape[0];
  const int64_t count = std::min(from_shape[0], to_shape[0]);
  for (int64_t i = 0; i < count; ++i) {
    Tile(from.subspan((first_row + i) % from_shape[0] * from_step, from_step),
         from_shape.subspan(1), to.subspan(i * to_step, to_step), to_shape.subspan(1), 0);
  }
  Repeat(to.first(count * to_step), to.subspan(count * to_step));
}

}  // namespace

void CopyResized(const Tensor& from, const Shape& shape, const std::optional<Tensor>& pad,
                 std::span<std::byte> to) {
  Copy(from.bytes, from.shape, pad ? pad->bytes : std::span<const std::byte>(), to, shape);
}

void CopyTiled(const Tensor& from, const Shape& shape, std::span<std::byte> to, int64_t first_row) {
  Tile(from.bytes, from.shape, to, shape, first_row);
}

void CopyAlong(size_t axis, int64_t first, const Tensor& from, const Shape& shape,
               const std::optional<Tensor>& pad, std::span<std::byte> to) {
  if (to.empty()) return;
  Shape own = shape;
  own[axis] = from.shape[axis];
  const size_t blocks = BlocksBefore(shape, axis);
  const size_t step = to.size() / blocks / shape[axis];
  const size_t size = own[axis] * step;
  if (blocks == 1) return CopyResized(from, own, pad, to.subspan(first * step, size));
  const Tensor padded = Resized(from, own, pad);
  for (size_t block = 0; block < blocks; ++block) {
    std::ranges::copy(padded.bytes.subspan(block * size, size),
                      to.subspan((block * shape[axis] + first) * step).begin());
  }
}

void RepeatAlong(size_t axis, int64_t kept, const Shape& shape, std::span<std::byte> to) {
  if (to.empty() || kept == shape[axis]) return;
  const size_t block = to.size() / BlocksBefore(shape, axis);
  const size_t step = block / shape[axis];
  for (; !to.empty(); to = to.subspan(block)) {
    Repeat(to.subspan((kept - 1) * step, step), to.first(block).subspan(kept * step));
  }
}

Tensor Resized(const Tensor& from, const Shape& shape, const std::optional<Tensor>& pad) {
  if (from.shape == shape) return from;
  return Tensor::Make(from.dtype, shape, [&](auto to) { CopyResized(from, shape, pad, to); });
}

}  // namespace aotiserve
