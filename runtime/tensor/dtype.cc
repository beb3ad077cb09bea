#include "runtime/tensor/dtype.h"

#include <algorithm>
#include <string>
#include <vector>

#include "config/text.h"

namespace aotiserve {
namespace {

struct Traits {
  std::string_view name;
  size_t size;
  Interval limits;
};

constexpr std::array<Traits, kNumericDTypes.size() + 3> kTraits = {{
    {"bool", 1, {0, 1}},
    {"uint8", 1, {0, UINT8_MAX}},
    {"uint16", 2, {0, UINT16_MAX}},
    {"uint32", 4, {0, UINT32_MAX}},
    {"uint64", 8, {0, INT64_MAX}},
    {"int8", 1, {INT8_MIN, INT8_MAX}},
    {"int16", 2, {INT16_MIN, INT16_MAX}},
    {"int32", 4, {INT32_MIN, INT32_MAX}},
    {"int64", 8, {INT64_MIN, INT64_MAX}},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"bytes", 4},
    {"string", 4},
    {"json", 4},
}};

const Traits& TraitsOf(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

}  // namespace

std::string_view NameOf(DType dtype) { return TraitsOf(dtype).name; }
size_t SizeOf(DType dtype) { return TraitsOf(dtype).size; }
Interval LimitsOf(DType dtype) { return TraitsOf(dtype).limits; }

absl::StatusOr<DType> ParseDType(std::string_view name) {
  const size_t found = std::ranges::find(kTraits, name, &Traits::name) - kTraits.begin();
  if (found < kTraits.size()) return static_cast<DType>(found);
  std::vector<std::string> names;
  names.reserve(kTraits.size());
  for (const Traits& traits : kTraits) names.emplace_back(traits.name);
  return Invalid("dtype ", Quote(name), " is not supported; ", Choices(names));
}

}  // namespace aotiserve
