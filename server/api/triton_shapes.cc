#include "server/api/triton_shapes.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

bool Fits(const Shape& shape, std::span<const int64_t> pattern) {
  return std::ranges::equal(shape, pattern,
                            [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; });
}

// The pattern `to`, with the sizes that `shape` has at the -1s of `from`. Both have as many -1s.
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

// Null unless the config reshapes that tensor into something that the package takes.
const TritonShape* FindReshape(const TritonShapes& shapes, std::string_view name) {
  for (const TensorConfig& config : shapes.configs) {
    const std::optional<TritonShape>& shape = config.triton_shape;
    if (!shape || shape->outer == shape->inner) continue;
    const absl::StatusOr<size_t> i = shapes.specs.Find(config.tensor);
    if (!i.ok() || i != shapes.specs.Find(name)) continue;
    return Fits(shapes.specs[*i].StaticShape(), shape->inner) ? &*shape : nullptr;
  }
  return nullptr;
}

}  // namespace

Shape TritonShapes::ToModel(std::string_view name, const Shape& shape) const {
  const TritonShape* reshape = FindReshape(*this, name);
  return reshape != nullptr ? Reshape(shape, reshape->outer, reshape->inner) : shape;
}

Shape TritonShapes::ToClient(std::string_view name, const Shape& shape) const {
  const TritonShape* reshape = FindReshape(*this, name);
  return reshape != nullptr ? Reshape(shape, reshape->inner, reshape->outer) : shape;
}

void TritonShapes::Warn(std::vector<std::string>& warnings) const {
  for (const TensorConfig& config : configs) {
    const absl::StatusOr<size_t> i = specs.Find(config.tensor);
    if (!config.triton_shape || !i.ok()) continue;
    const auto& [outer, inner] = *config.triton_shape;
    if (Fits(specs[*i].StaticShape(), inner)) continue;
    warnings.push_back(absl::StrCat(
        config.origin, ": ", specs.Label(*i), outer == inner ? " has shape " : " is reshaped to ",
        ToString(Shape(inner.begin(), inner.end())), ", but the package has ",
        ToString(specs[*i].StaticShape()), "; following the package"));
  }
}

}  // namespace aotiserve
