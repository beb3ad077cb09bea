// One instance of a model that runs in a worker process.
#pragma once

#include <memory>
#include <string>

#include "runtime/executor/executor.h"
#include "runtime/executor/worker.h"

namespace aotiserve {

// The staging buffer is shared with the worker, so inputs are not copied again.
class WorkerExecutor final : public Executor {
 public:
  WorkerExecutor(std::shared_ptr<Worker> worker, int lane)
      : worker_(std::move(worker)), lane_(lane) {}

  absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) override;
  absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) override;
  absl::StatusOr<WarmUpReport> WarmUp(const WarmUpPlan& plan) override;
  absl::Status Revive() override { return worker_->Revive(); }
  void SetSolitary(bool solitary) override { solitary_ = solitary; }

  // Changes when a run writes to a weight or a buffer.
  absl::StatusOr<std::string> DigestWeights();

 private:
  std::shared_ptr<Worker> worker_;
  int lane_;
  bool solitary_ = false;
};

}  // namespace aotiserve
