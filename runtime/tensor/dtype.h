// The element types that we serve.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kBytes,
  kString,  // UTF-8.
  kJson,    // A string that only a Python step parses. It has no dims.
};

// Those that a compiled model can take and give.
inline constexpr std::array kNumericDTypes = {
    DType::kBool,     DType::kUInt8,   DType::kUInt16,  DType::kUInt32, DType::kUInt64,
    DType::kInt8,     DType::kInt16,   DType::kInt32,   DType::kInt64,  DType::kFloat16,
    DType::kBFloat16, DType::kFloat32, DType::kFloat64,
};

// Torch's name: "float32".
std::string_view NameOf(DType dtype);
absl::StatusOr<DType> ParseDType(std::string_view name);

size_t SizeOf(DType dtype);  // For text, that of an empty element.
inline bool IsText(DType dtype) { return dtype >= DType::kBytes; }
inline bool IsFloat(DType dtype) { return dtype >= DType::kFloat16 && !IsText(dtype); }
inline bool IsInteger(DType dtype) { return dtype != DType::kBool && dtype < DType::kFloat16; }

// The values that a bool or an integer can hold. A uint64 can also hold more than an Interval can.
Interval LimitsOf(DType dtype);

}  // namespace aotiserve
