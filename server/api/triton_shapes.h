// A Triton config may show clients another shape than the model has (`reshape`). Calls of the Open
// Inference Protocol are translated here, so the runtime sees only the model's own shapes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/signature/signature.h"

namespace aotiserve {

// For a model's inputs, or its outputs. It borrows both arguments, and is free to construct.
struct TritonShapes {
  std::span<const TensorConfig> configs;
  const TensorSpecs& specs;

  // From the client's shape of the tensor `name` to the model's, and back. A shape that does not
  // fit the config stays as it is.
  Shape ToModel(std::string_view name, const Shape& shape) const;
  Shape ToClient(std::string_view name, const Shape& shape) const;

  // Adds a warning for each shape in the config that contradicts the package. Those are ignored.
  void Warn(std::vector<std::string>& warnings) const;
};

}  // namespace aotiserve
