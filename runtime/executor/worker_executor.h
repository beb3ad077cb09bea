// Runs a model in a child process, which it may crash without harm to this one.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "runtime/executor/executor.h"
#include "runtime/executor/worker_process.h"

namespace aotiserve {

// The staging buffer is shared with the worker, so inputs are not copied again. A run that kills
// the worker fails, and the next one starts another.
class WorkerExecutor final : public Executor {
 public:
  struct Options {
    Library library;
    Device device;
    bool check_inputs = false;                      // See WorkerProcess::Start.
    absl::Duration time_limit = absl::Minutes(10);  // For a load or a run.
    std::stop_token stop;
  };

  // Starts a worker and loads the library in it.
  static absl::StatusOr<std::unique_ptr<WorkerExecutor>> Start(Options options);

  absl::StatusOr<std::span<std::byte>> Reserve(size_t bytes) override { return inputs_.Map(bytes); }
  absl::StatusOr<Outputs> Run(std::span<const StagedInput> inputs) override;

  const std::string& in_spec() const { return specs_[0]; }
  const std::string& out_spec() const { return specs_[1]; }

  // Changes when a run writes to a weight or a buffer.
  absl::StatusOr<std::string> DigestWeights();

 private:
  explicit WorkerExecutor(Options options);
  absl::Status Revive();
  absl::StatusOr<Message> Ask(const Message& command);

  Options options_;
  SharedMemory inputs_;
  SharedMemory outputs_;
  std::unique_ptr<WorkerProcess> process_;
  std::vector<std::string> specs_;
};

}  // namespace aotiserve
