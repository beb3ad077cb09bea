// One life of a worker process.
#pragma once

#include <sys/types.h>

#include <memory>
#include <stop_token>
#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "runtime/executor/worker_link.h"

namespace aotiserve {

// Starts this same program again. The destructor kills it. Not thread-safe.
class WorkerProcess {
 public:
  // With `check_inputs`, the compiled model compares its inputs with what it was exported for.
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Start(const SharedMemory& inputs,
                                                              const SharedMemory& outputs,
                                                              bool check_inputs);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // The worker's answer, or its error. If it dies, takes over `limit` or is stopped, it is no
  // longer alive, and the status is ABORTED, DEADLINE_EXCEEDED or CANCELLED.
  absl::StatusOr<Message> Ask(const Message& command, absl::Duration limit, std::stop_token stop);

  bool alive() const { return pid_ > 0; }

 private:
  WorkerProcess() = default;
  int Reap();  // Gives waitpid's status.
  std::string LoggedError() const;

  pid_t pid_ = 0;
  int socket_ = -1;
  int log_ = -1;  // Its stdout and stderr since the last command. A failing run prints many lines.
};

}  // namespace aotiserve
