// The C++ type of each numeric dtype, for code that goes through a tensor's elements.
//
//   Visit(tensor.dtype, [&]<typename T>(T) { Print(Load<T>(tensor.bytes, 0)); });
#pragma once

#include <bit>
#include <cstring>
#include <span>

#include "runtime/tensor/dtype.h"

namespace aotiserve {

static_assert(std::endian::native == std::endian::little);

// The top half of a float32.
class BFloat16 {
 public:
  BFloat16() = default;
  explicit BFloat16(double value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    bits_ = (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;  // To the nearest, ties to even.
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

// Calls `visit` with a value of the C++ type that stores `dtype`. A bool is a uint8_t.
template <typename Visitor>
auto VisitInteger(DType dtype, Visitor visit) {
  if (dtype == DType::kInt8) return visit(int8_t{});
  if (dtype == DType::kInt16) return visit(int16_t{});
  if (dtype == DType::kInt32) return visit(int32_t{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  if (dtype == DType::kUInt16) return visit(uint16_t{});
  if (dtype == DType::kUInt32) return visit(uint32_t{});
  if (dtype == DType::kUInt64) return visit(uint64_t{});
  return visit(uint8_t{});
}

template <typename Visitor>
auto Visit(DType dtype, Visitor visit) {
  if (dtype == DType::kFloat16) return visit(_Float16{});
  if (dtype == DType::kBFloat16) return visit(BFloat16{});
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kFloat64) return visit(double{});
  return VisitInteger(dtype, visit);
}

template <typename T>
T Load(std::span<const std::byte> bytes, size_t i) {
  T value;
  std::memcpy(&value, &bytes[i * sizeof(T)], sizeof(T));
  return value;
}

}  // namespace aotiserve
