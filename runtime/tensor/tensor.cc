#include "runtime/tensor/tensor.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "runtime/tensor/elements.h"

namespace aotiserve {
namespace {

constexpr size_t kMostDimsShown = 16;

template <typename T>
int64_t Saturated(T value) {
  return std::in_range<int64_t>(value) ? static_cast<int64_t>(value) : INT64_MAX;
}

}  // namespace

std::string ToString(const Shape& shape) {
  const auto shown = std::span(shape).first(std::min(shape.size(), kMostDimsShown));
  return absl::StrCat("[", absl::StrJoin(shown, ", "),
                      shown.size() < shape.size() ? ", ...]" : "]");
}

std::optional<size_t> ByteCount(DType dtype, const Shape& shape) {
  auto count = static_cast<int64_t>(SizeOf(dtype));
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return std::nullopt;
  }
  return count;
}

size_t BlocksBefore(const Shape& shape, size_t axis) {
  return std::accumulate(shape.begin(), shape.begin() + axis, size_t{1}, std::multiplies());
}

Tensor Tensor::Make(DType dtype, Shape shape, absl::FunctionRef<void(std::span<std::byte>)> fill) {
  const size_t count = ByteCount(dtype, shape).value_or(0);
  auto storage = std::make_shared_for_overwrite<std::byte[]>(count);
  const std::span<std::byte> bytes(storage.get(), count);
  fill(bytes);
  return {dtype, std::move(shape), bytes, std::move(storage)};
}

Tensor Tensor::CopyOf(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  if (IsText(dtype)) {
    const Tensor flat = CopyOf(DType::kUInt8, {std::ssize(bytes)}, bytes);
    return {dtype, std::move(shape), flat.bytes, flat.owner};
  }
  return Make(dtype, std::move(shape),
              [&](std::span<std::byte> to) { std::copy_n(bytes.begin(), to.size(), to.begin()); });
}

Tensor Tensor::Generate(DType dtype, Shape shape, absl::FunctionRef<double(size_t)> value) {
  return Make(dtype, std::move(shape), [&](std::span<std::byte> to) {
    Visit(dtype, [&]<typename T>(T) {
      for (size_t i = 0; i < to.size() / sizeof(T); ++i) {
        const auto element = static_cast<T>(value(i));
        std::memcpy(&to[i * sizeof(T)], &element, sizeof(T));
      }
    });
  });
}

double Tensor::At(size_t i) const {
  return Visit(dtype, [&]<typename T>(T) { return static_cast<double>(Load<T>(bytes, i)); });
}

int64_t Tensor::IntegerAt(size_t i) const {
  return VisitInteger(dtype, [&]<typename T>(T) { return Saturated(Load<T>(bytes, i)); });
}

Tensor Tensor::Slice(size_t axis, int64_t first, int64_t count) const {
  Shape sliced = shape;
  sliced[axis] = count;
  if (bytes.empty()) return {dtype, sliced, bytes, owner};
  const size_t blocks = BlocksBefore(shape, axis);
  const size_t step = bytes.size() / blocks / shape[axis];
  const auto part = [&](size_t block) {
    return bytes.subspan((block * shape[axis] + first) * step, count * step);
  };
  if (blocks == 1) return {dtype, sliced, part(0), owner};
  return Make(dtype, sliced, [&](std::span<std::byte> to) {
    auto end = to.begin();
    for (size_t block = 0; block < blocks; ++block) end = std::ranges::copy(part(block), end).out;
  });
}

int64_t BytesOf(std::span<const Tensor> tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += std::ssize(tensor.bytes);
  return bytes;
}

Interval ExtremesOf(const Tensor& tensor) {
  return VisitInteger(tensor.dtype, [&]<typename T>(T) {
    // There is no branch, so that the loop is vectorised.
    const size_t count = tensor.bytes.size() / sizeof(T);
    T least = std::numeric_limits<T>::max();
    T greatest = std::numeric_limits<T>::min();
    for (size_t i = 0; i < count; ++i) {
      const T value = Load<T>(tensor.bytes, i);
      least = std::min(least, value);
      greatest = std::max(greatest, value);
    }
    return Interval{Saturated(least), Saturated(greatest)};
  });
}

std::optional<size_t> FindOutside(const Tensor& tensor, Interval range) {
  const auto [least, greatest] = ExtremesOf(tensor);
  if (range.Contains(least) && range.Contains(greatest)) return std::nullopt;
  for (size_t i = 0; i < tensor.size(); ++i) {
    if (!range.Contains(tensor.IntegerAt(i))) return i;
  }
  return std::nullopt;
}

}  // namespace aotiserve
