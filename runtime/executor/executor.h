// The seam between batching and whatever runs a model: the CPU, a CUDA stream or another process.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>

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

// How an error names a SIGFPE.
inline constexpr std::string_view kDivisionByZero = "an integer division by zero";

// One for each leaf of the result, and nothing for None. They own their bytes, so that an executor
// never waits for a client.
using Outputs = std::vector<std::optional<Tensor>>;

// A double holds any sum of sizes.
inline absl::Status CheckOutputSize(double bytes, int64_t limit) {
  if (bytes <= static_cast<double>(limit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("its outputs take %.0f bytes, over max_output_size of %d", bytes, limit));
}

// One instance of a model, with its reusable staging buffer. One thread uses it at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  // At least `bytes` of aligned staging memory, valid until the next call.
  virtual absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) = 0;

  // Blocks until the outputs are on the host, or fails with
  //   INVALID_ARGUMENT    the model raised an error;
  //   RESOURCE_EXHAUSTED  it ran out of memory;
  //   ABORTED             this run ended its worker;
  //   CANCELLED           its worker died, perhaps of something else;
  //   UNAVAILABLE         its worker cannot be started;
  //   INTERNAL            the device has failed, for the life of this process.
  virtual absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) = 0;

  // Starts its worker again, if that has died. Run does so too.
  virtual absl::Status Revive() { return absl::OkStatus(); }
  // A solitary run is the only one in its worker, so that a crash is its own.
  virtual void SetSolitary(bool /*solitary*/) {}
};

}  // namespace aotiserve
