#include "runtime/signature/claims.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

bool Fits(const Shape& shape, std::span<const int64_t> pattern) {
  return std::ranges::equal(shape, pattern,
                            [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; });
}

void Settle(std::span<const TensorConfig> configs, TensorSpecs& specs, Signature& signature) {
  for (const TensorConfig& config : configs) {
    const absl::StatusOr<size_t> i = specs.Find(config.tensor);
    if (!config.claim || !i.ok()) continue;
    const auto& [outer, inner] = *config.claim;
    if (Fits(specs[*i].StaticShape(), inner)) {
      if (outer != inner) specs.SetReshape(*i, *config.claim);
      continue;
    }
    signature.warnings.push_back(absl::StrCat(
        config.origin, ": ", specs.Label(*i), outer == inner ? " has shape " : " is reshaped to ",
        ToString(Shape(inner.begin(), inner.end())), ", but the package has ",
        ToString(specs[*i].StaticShape()), "; following the package"));
  }
}

}  // namespace

absl::StatusOr<size_t> FindClaimed(const TensorSpecs& specs, std::string_view name) {
  absl::StatusOr<size_t> by_name = specs.Find(name);
  if (by_name.ok()) return by_name;
  size_t position = 0;
  const size_t suffix = name.rfind("__");
  const bool numbered =
      suffix != std::string_view::npos && absl::SimpleAtoi(name.substr(suffix + 2), &position);
  if (!numbered) return specs.size() == 1 ? 0 : by_name;
  return position < specs.size() ? position : by_name;
}

void SettleClaims(const ModelConfig& config, Signature& signature) {
  Settle(config.inputs, signature.inputs, signature);
  Settle(config.outputs, signature.outputs, signature);
}

Shape OuterShape(const TensorSpec& spec) {
  const Shape shape = spec.StaticShape();
  return spec.reshape ? Reshape(shape, spec.reshape->inner, spec.reshape->outer) : shape;
}

Shape Reshape(const Shape& shape, std::span<const int64_t> from, std::span<const int64_t> to) {
  if (!Fits(shape, from)) return shape;
  Shape reshaped(to.begin(), to.end());
  auto free = from.begin();
  for (int64_t& size : reshaped) {
    if (size != -1) continue;
    free = std::find(free, from.end(), -1);
    size = shape[free++ - from.begin()];
  }
  return reshaped;
}

}  // namespace aotiserve
