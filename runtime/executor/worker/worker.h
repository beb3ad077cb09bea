// Runs one model on one device in a child process, which the model may crash without harm to the
// server.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "runtime/base/mutex.h"
#include "runtime/executor/gpu_claim.h"
#include "runtime/executor/worker/process.h"

namespace aotiserve {

// The model's instances share the process, and so its weights and its crashes. A process that has
// died is replaced at its next use. Thread-safe.
class Worker : public std::enable_shared_from_this<Worker> {
 public:
  struct Options {
    ExecutorOptions executor;  // A restart loads the same files.
    WarmUpPlan warm_up;        // For each instance, before the process counts as started.
    bool starts_cold = false;  // The first process skips that, since the caller runs each itself.
    bool on_demand = false;    // No process starts until the first use.
    WorkerProcess::Options process;
    std::string script_load;    // What a script is told to load, in place of `executor`.
    absl::Duration time_limit;  // For a run.
    std::stop_token stop;
    FaultLog* faults = nullptr;  // It may be null, and must outlive the worker.
    // Makes sure, before each start, that the files are those that were first loaded. May be empty.
    std::function<absl::Status()> check_files;
  };

  // Starts a process, which sees only the GPU that it uses, and loads the library in it.
  static absl::StatusOr<std::shared_ptr<Worker>> Start(Options options);

  // Call this once. The executors keep the worker alive, and share their staging buffers with it.
  std::vector<std::unique_ptr<Executor>> MakeExecutors();

  // Changes when a run writes to a weight or a buffer. Call it between runs.
  absl::StatusOr<std::string> DigestWeights();
  // Whether a command has failed for a reason that may pass, such as a lack of memory or a kill.
  bool was_disturbed() const { return disturbed_; }
  const std::string& in_spec() const { return specs_[0]; }
  const std::string& out_spec() const { return specs_[1]; }

 private:
  class Instance;
  using Process = std::shared_ptr<WorkerProcess>;

  Worker(Options options, GpuClaim gpu);
  // A process that has loaded the model, and the model's call specs.
  FailureOr<std::pair<Process, Message>> Launch(bool warms_up = true);
  Process CurrentProcess();
  bool MayBeDead();
  FailureOr<Process> LiveProcess();
  // An `exclusive` command has the process to itself.
  FailureOr<Message> Ask(int lane, const Message& command, bool exclusive);

  const Options options_;
  const GpuClaim gpu_;  // Before the process, so that it is given up once that has ended.
  std::deque<Lane> lanes_;
  std::deque<bool> is_cold_;  // For each lane, whether its next run stands for the warm-up.
  std::vector<std::string> specs_;
  absl::Duration load_limit_ = absl::Minutes(10);

  std::atomic<bool> disturbed_ = false;
  std::mutex turnstile_;  // Keeps a stream of shared commands from starving an exclusive one.
  std::shared_mutex running_;
  std::mutex restarting_;
  Mutex mutex_;
  Process process_ ABSL_GUARDED_BY(mutex_);  // Null until one is in demand.
};

}  // namespace aotiserve
