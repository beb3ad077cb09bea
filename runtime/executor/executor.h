// The seam between batching and whatever runs a model: the CPU, a CUDA stream or another process.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>

#include "runtime/executor/staging.h"
#include "runtime/executor/warm_up.h"
#include "runtime/tensor/tensor.h"

namespace aotiserve {

// How an error names a SIGFPE.
inline constexpr std::string_view kDivisionByZero = "an integer division by zero";

// This much memory on both sides of a probe's inputs holds another byte in each run, so that a
// model which reads past them gives other results. As floats these bytes are far from 0 and 1.
inline constexpr size_t kProbeMargin = 4096;
constexpr int ProbeFiller(int run) { return 0x41 + run % 7; }

// One for each leaf of the result, and nothing for None.
using Outputs = std::vector<std::optional<Tensor>>;

// Copies those that borrow their bytes, so that an executor never waits for a client.
void Own(Outputs& outputs);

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

  // Blocks until the outputs are on the host. Some may borrow bytes that last only until the next
  // call. It fails with
  //   INVALID_ARGUMENT    the model raised an error;
  //   RESOURCE_EXHAUSTED  it ran out of memory;
  //   ABORTED             this run ended its worker;
  //   CANCELLED           its worker died, perhaps of something else;
  //   UNAVAILABLE         its worker cannot be started;
  //   INTERNAL            the device has failed, for the life of this process.
  virtual absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) = 0;

  // Fails as Run does, except that a lack of memory is only a warning in the report.
  virtual absl::StatusOr<WarmUpReport> WarmUp(const WarmUpPlan& plan);
  // Makes `memory` as quick a place for inputs as the staging buffer, for the life of the result.
  virtual std::shared_ptr<void> Pin(std::span<std::byte> /*memory*/) { return nullptr; }

  // Starts its worker again, if that has died. Run does so too.
  virtual absl::Status Revive() { return absl::OkStatus(); }
  // A solitary run is the only one in its worker, so that a crash is its own.
  virtual void SetSolitary(bool /*solitary*/) {}
};

}  // namespace aotiserve
