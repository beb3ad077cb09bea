// The seam between batching and whatever runs a model: the CPU, a CUDA stream or another process.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/tensor/tensor.h"

namespace aotiserve {

// Each input starts at a multiple of this, as vector kernels assume.
inline constexpr size_t kAlignment = 64;
constexpr size_t AlignUp(size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

struct StagedInput {
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;               // What the model was compiled for. Empty if that is row-major.
  std::span<std::byte> bytes;  // Row-major. The model may write to them.
};

// One for each leaf of the result, and nothing for None. They own their bytes, so that an executor
// never waits for a client.
using Outputs = std::vector<std::optional<Tensor>>;

// One instance of a model, with its reusable staging buffer. One thread uses it at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  // At least `bytes` of aligned staging memory, valid until the next call.
  virtual absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) = 0;

  // Blocks until the outputs are on the host. INVALID_ARGUMENT if the model raised an error,
  // RESOURCE_EXHAUSTED if it ran out of memory, and INTERNAL if the device has failed.
  virtual absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) = 0;
};

}  // namespace aotiserve
