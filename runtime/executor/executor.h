// The seam between batching and whatever runs a model: the CPU, a CUDA stream or another process.
//
//   ASSIGN_OR_FAIL(auto, staging, executor.Reserve(Extent(layout)));
//   FailureOr<Outputs> outputs = executor.Run(Gather(signature, requests, layout, staging));
//   if (outputs.Is(Failure::Kind::kOutOfMemory)) ...  // Try fewer rows.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/executor/failure.h"
#include "runtime/executor/staging.h"
#include "runtime/executor/warm_up.h"
#include "runtime/tensor/tensor.h"

namespace aotiserve {

// This much memory on both sides of a probe's inputs holds another byte in each run, so that a
// model which reads past them gives other results. As floats these bytes are far from 0 and 1.
inline constexpr size_t kProbeMargin = 4096;
constexpr int ProbeFiller(int run) { return 0x41 + run % 7; }

// An instance never gives back staging memory up to this size.
inline constexpr int64_t kKeptStaging = 16 << 20;

// One for each leaf of the result, and nothing for None.
using Outputs = std::vector<std::optional<Tensor>>;

// Copies the outputs that borrow their bytes, so that an executor never waits for a client.
void CopyBorrowed(Outputs& outputs);

// `bytes` is a double, which holds any sum of sizes.
FailureOr<> CheckOutputSize(double bytes, int64_t limit);

// One instance of a model. It has a staging buffer, which is the memory that a run reads its inputs
// from. One thread uses an executor at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  // At least `bytes` of the staging buffer, aligned, and valid until the next call.
  virtual FailureOr<std::span<std::byte>> Reserve(size_t bytes) = 0;
  // Blocks until the outputs are in host memory. Some may borrow bytes that last only until the
  // next call.
  virtual FailureOr<Outputs> Run(std::span<const StagedInput> inputs) = 0;

  // Gives back the staging memory that is over kKeptStaging and over what the warm-up needed.
  virtual void Shrink() {}

  // Fails as Run does, except that a lack of memory is only a warning in the report.
  virtual FailureOr<WarmUpReport> WarmUp(const WarmUpPlan& plan);
  // Makes `memory` as quick a place for inputs as the staging buffer, for the life of the result.
  virtual std::shared_ptr<void> Pin(std::span<std::byte> /*memory*/) { return nullptr; }

  // Whether RestartIfDead may have work to do. This never blocks.
  virtual bool MayBeDead() { return false; }
  // Starts a new worker process if this executor's has died. Run does so too.
  virtual FailureOr<> RestartIfDead() { return {}; }
  // An exclusive run is the only one in its worker process, so a crash is that run's fault.
  virtual void SetExclusive(bool /*exclusive*/) {}
};

}  // namespace aotiserve
