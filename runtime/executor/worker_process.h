// One life of a worker process.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "runtime/executor/fault_observer.h"
#include "runtime/executor/worker_link.h"

namespace aotiserve {

// Starts this same program again. The destructor kills it. Each lane may have a thread of its own.
class WorkerProcess {
 public:
  struct Options {
    std::vector<std::string> environment;  // Each as NAME=VALUE. They override the server's own.
    bool core_files = false;
  };

  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Start(const std::deque<Lane>& lanes,
                                                              Options options);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Call it before other threads use this. `observer` must outlive this.
  void ReportDeathTo(FaultObserver& observer) { observer_ = &observer; }

  // The worker's answer, or its error. It is ended if it takes over `limit` or its device fails.
  // Its death is ABORTED if only this command can have caused it, and else CANCELLED.
  absl::StatusOr<Message> Ask(int lane, const Message& command, absl::Duration limit,
                              std::stop_token stop);

  bool Alive();

 private:
  WorkerProcess() = default;
  absl::StatusOr<Message> Await(int socket, absl::Duration limit);
  // Kills the process, and gives the first cause that was found. An empty `why` asks the system.
  absl::Status End(std::string why = "");
  std::string LastWords() const;

  pid_t pid_ = 0;
  std::vector<int> sockets_;
  int log_ = -1;  // Its stdout and stderr since the last command.
  FaultObserver* observer_ = nullptr;

  std::atomic<uint64_t> commands_begun_ = 0;
  std::atomic<uint64_t> commands_ended_ = 0;
  std::once_flag ended_;
  absl::Status death_;
};

}  // namespace aotiserve
