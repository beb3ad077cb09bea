// A Triton config may show clients another shape than the model has (`reshape`). Calls of the Open
// Inference Protocol are translated here, so the runtime sees only the model's own shapes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "runtime/signature/validate.h"

namespace aotiserve {

// For a model's inputs, or its outputs. It borrows both arguments, and allocates nothing unless the
// config has a `reshape`.
class TritonShapes {
 public:
  TritonShapes(std::span<const TensorConfig> configs, const TensorSpecs& specs);

  // From the client's shapes to the model's, and back for tensor `i`. A shape that does not fit the
  // config stays as it is.
  void ToModel(std::span<NamedTensor> tensors) const;
  Shape ToClient(size_t i, const Shape& shape) const;

  // Adds a warning for each shape in the config that contradicts the package. Those are ignored.
  void Warn(std::vector<std::string>& warnings) const;

 private:
  const std::span<const TensorConfig> configs_;
  const TensorSpecs& specs_;
  // By tensor, where the config reshapes it into something that the package takes.
  absl::flat_hash_map<size_t, const TritonShape*> reshapes_;
};

}  // namespace aotiserve
