// One model on one device, in a child process that it may crash without harm to this one.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "runtime/executor/mutex.h"
#include "runtime/executor/worker_process.h"

namespace aotiserve {

// Its instances share the process, and so the weights and the crashes. Each has a lane, which one
// thread uses at a time.
class Worker {
 public:
  struct Options {
    LoadOrder load;      // A restart loads the same files.
    WarmUpPlan warm_up;  // For each instance, before the process counts as started.
    WorkerProcess::Options process;
    absl::Duration time_limit;  // For a run.
    std::stop_token stop;
  };

  // Starts a process, which sees only the GPU that it uses, and loads the library in it.
  // `observer` must outlive this.
  static absl::StatusOr<std::shared_ptr<Worker>> Start(Options options, FaultObserver& observer);

  // Starts another process, if the last one has died.
  absl::Status Revive() { return Current().status(); }

  // As WorkerProcess::Ask, after a Revive. A `solitary` command has the process to itself.
  absl::StatusOr<Message> Ask(int lane, const Message& command, bool solitary);

  Lane& lane(int i) { return lanes_[i]; }
  const std::string& in_spec() const { return specs_[0]; }
  const std::string& out_spec() const { return specs_[1]; }

 private:
  Worker(Options options, FaultObserver& observer);
  // A loaded process, and its call specs.
  absl::StatusOr<std::pair<std::shared_ptr<WorkerProcess>, Message>> Launch();
  absl::StatusOr<std::shared_ptr<WorkerProcess>> Current();

  const Options options_;
  FaultObserver& observer_;
  std::deque<Lane> lanes_;
  std::vector<std::string> specs_;
  absl::Duration load_limit_ = absl::Minutes(10);

  std::mutex turnstile_;  // Keeps a stream of shared commands from starving a solitary one.
  std::shared_mutex running_;
  Mutex mutex_;
  std::shared_ptr<WorkerProcess> process_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace aotiserve
