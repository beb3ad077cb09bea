// One worker process, from its start to its death.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "runtime/executor/worker/channel.h"
#include "runtime/telemetry/fault_log.h"

namespace aotiserve {

// The process is a second copy of this program or a script, and the destructor kills it. Each lane
// may be used by a thread of its own.
class WorkerProcess {
 public:
  struct Options {
    std::vector<std::string> environment;  // Each as NAME=VALUE. They override the server's own.
    bool core_files = false;
    // The command line of a script, which speaks JSON, and whose printed text is logged. After its
    // lanes it gets one more socket, on which nothing happens but the server's end.
    std::vector<std::string> script;
  };

  static FailureOr<std::unique_ptr<WorkerProcess>> Start(const std::deque<Lane>& lanes,
                                                         const Options& options);
  // Only starts a process, with `fds[i]` as its descriptor i + 1. The caller must wait for it.
  static FailureOr<pid_t> Spawn(const std::vector<int>& fds, Options options);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Call it before other threads use this. `faults` may be null, and must outlive this.
  void ReportTo(FaultLog* faults);

  // The worker's answer. The process is killed if it takes over `limit` or its GPU fails, or if it
  // stays stopped. A death is kCrashed if only this command can have caused it, and else
  // kWorkerLost.
  FailureOr<Message> Ask(int lane, const Message& command, absl::Duration limit,
                         std::stop_token stop);

  bool HasHungUp() const;
  // If it is not, this collects the process and logs its death.
  bool Alive();

 private:
  WorkerProcess() = default;
  FailureOr<Message> Await(int socket, absl::Duration limit);
  // Kills the process, and gives the first cause that was found. An empty `why` asks the system.
  Failure End(std::string why = "", Failure::Kind kind = Failure::Kind::kCrashed);
  std::string LastWords() const;
  void TakePrinted() const;  // Empties the log, and passes on what a script has put there.
  Encoding encoding() const { return is_script_ ? Encoding::kJson : Encoding::kMessagePack; }

  pid_t pid_ = 0;
  bool is_script_ = false;
  std::vector<int> sockets_;
  int log_ = -1;  // Its stdout and stderr since the last command.
  FaultLog* faults_ = nullptr;

  std::atomic<uint64_t> commands_begun_ = 0;
  std::atomic<uint64_t> commands_ended_ = 0;
  std::once_flag ended_;
  Failure death_;
};

}  // namespace aotiserve
