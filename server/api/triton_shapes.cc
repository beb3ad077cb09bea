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

}  // namespace

TritonShapes::TritonShapes(std::span<const TensorConfig> configs, const TensorSpecs& specs)
    : configs_(configs), specs_(specs) {
  for (const TensorConfig& config : configs) {
    const std::optional<TritonShape>& shape = config.triton_shape;
    if (!shape || shape->outer == shape->inner) continue;
    const absl::StatusOr<size_t> i = specs.Find(config.tensor);
    if (i.ok() && Fits(specs[*i].StaticShape(), shape->inner)) reshapes_[*i] = &*shape;
  }
}

void TritonShapes::ToModel(std::span<NamedTensor> tensors) const {
  if (reshapes_.empty()) return;
  for (auto& [name, tensor] : tensors) {
    const absl::StatusOr<size_t> i = specs_.Find(name);
    if (!i.ok()) return;  // The request will be refused, and a failed search is slow.
    if (const auto found = reshapes_.find(*i); found != reshapes_.end()) {
      tensor.shape = Reshape(tensor.shape, found->second->outer, found->second->inner);
    }
  }
}

Shape TritonShapes::ToClient(size_t i, const Shape& shape) const {
  const auto found = reshapes_.find(i);
  if (found == reshapes_.end()) return shape;
  return Reshape(shape, found->second->inner, found->second->outer);
}

void TritonShapes::Warn(std::vector<std::string>& warnings) const {
  for (const TensorConfig& config : configs_) {
    const absl::StatusOr<size_t> i = specs_.Find(config.tensor);
    if (!config.triton_shape || !i.ok()) continue;
    const auto& [outer, inner] = *config.triton_shape;
    if (Fits(specs_[*i].StaticShape(), inner)) continue;
    warnings.push_back(absl::StrCat(
        config.origin, ": ", specs_.Label(*i), outer == inner ? " has shape " : " is reshaped to ",
        ToString(Shape(inner.begin(), inner.end())), ", but the package has ",
        ToString(specs_[*i].StaticShape()), "; following the package"));
  }
}

}  // namespace aotiserve
