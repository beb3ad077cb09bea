// A tensor in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include "runtime/tensor/dtype.h"

namespace aotiserve {

using Shape = absl::InlinedVector<int64_t, 5>;

// "[2, 500]", cut short if a client sent an absurd rank.
std::string ToString(const Shape& shape);

// Nothing if a size is negative or the product overflows.
std::optional<size_t> ByteCount(DType dtype, const Shape& shape);

// The product of the sizes before `axis`: how many separate blocks a slice along it consists of.
size_t BlocksBefore(const Shape& shape, size_t axis);

// Little-endian, row-major and immutable. Copies share the bytes, which need not be aligned.
// The functions here, except CopyOf, are for numbers. Those for text are in text_tensor.h.
struct Tensor {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // Keeps `bytes` alive. Null if they are borrowed.

  // A tensor that owns its bytes, as `fill` writes them.
  static Tensor Make(DType dtype, Shape shape, absl::FunctionRef<void(std::span<std::byte>)> fill);
  static Tensor CopyOf(DType dtype, Shape shape, std::span<const std::byte> bytes);
  // A tensor whose element i is `value(i)`, converted to `dtype`.
  static Tensor Generate(DType dtype, Shape shape, absl::FunctionRef<double(size_t)> value);

  size_t size() const { return bytes.size() / SizeOf(dtype); }
  std::string_view chars() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  double At(size_t i) const;
  int64_t IntegerAt(size_t i) const;  // For bools and integers. Exact up to INT64_MAX.

  // `count` entries along `axis`. It shares the bytes, if they lie together.
  Tensor Slice(size_t axis, int64_t first, int64_t count) const;
};

int64_t BytesOf(std::span<const Tensor> tensors);

// Both take a tensor of bools or integers. If it is empty, its least element exceeds its greatest.
Interval ExtremesOf(const Tensor& tensor);
// The position of the first element outside `range`.
std::optional<size_t> FindOutside(const Tensor& tensor, Interval range);

}  // namespace aotiserve
