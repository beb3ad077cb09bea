// Pads, repeats and trims tensors at the far end of each axis.
#pragma once

#include <optional>
#include <span>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

// Writes `from` into `to`, which has `shape`. Elements that `from` lacks become the 0-d `pad`, or
// zeros.
void CopyResized(const Tensor& from, const Shape& shape, const std::optional<Tensor>& pad,
                 std::span<std::byte> to);

// The same, but `from` repeats along each axis on which it is too short. `first_row` is the row of
// `from` to start with.
void CopyTiled(const Tensor& from, const Shape& shape, std::span<std::byte> to,
               int64_t first_row = 0);

// Writes `from` into part of `to`, which has `shape`, starting at `first` along `axis`. It is
// padded along the other axes.
void CopyAlong(size_t axis, int64_t first, const Tensor& from, const Shape& shape,
               const std::optional<Tensor>& pad, std::span<std::byte> to);

// Overwrites all but the first `kept` entries along `axis` with the last of those.
void RepeatAlong(size_t axis, int64_t kept, const Shape& shape, std::span<std::byte> to);

// `from` itself, if it has `shape`.
Tensor Resized(const Tensor& from, const Shape& shape, const std::optional<Tensor>& pad = {});

}  // namespace aotiserve
