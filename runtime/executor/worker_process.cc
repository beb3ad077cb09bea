#include "runtime/executor/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "runtime/executor/worker_main.h"

namespace aotiserve {
namespace {

// Starts the worker with `fds[i]` as its descriptor i + 1.
absl::StatusOr<pid_t> Spawn(const std::array<int, kWorkerOutputs>& fds, bool check_inputs) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&actions); };
  // In two steps, since a descriptor may now have the number that another one needs.
  const int spare = std::max(std::ranges::max(fds), kWorkerOutputs) + 1;
  for (int i = 0; i < kWorkerOutputs; ++i) {
    posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
  }
  for (int i = 0; i < kWorkerOutputs; ++i) {
    posix_spawn_file_actions_adddup2(&actions, spare + i, i + 1);
    posix_spawn_file_actions_addclose(&actions, spare + i);
  }

  std::string check = "AOTI_RUNTIME_CHECK_INPUTS=1";
  std::vector<char*> environment;
  if (check_inputs) environment.push_back(check.data());
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);

  std::string program = "aotiserve";
  std::string argument(kWorkerArgument);
  const std::array<char*, 3> arguments = {program.data(), argument.data(), nullptr};
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, "/proc/self/exe", &actions, nullptr, arguments.data(), environment.data());
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start a worker process");
  return pid;
}

std::string DescribeDeath(int status) {
  if (!WIFSIGNALED(status)) return absl::StrCat("its process exited with ", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGILL) {
    return "it uses instructions that this CPU lacks; export it on the kind of machine that serves "
           "it";
  }
  return absl::StrCat("its process died (", strsignal(WTERMSIG(status)), ")");
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Start(const SharedMemory& inputs,
                                                                    const SharedMemory& outputs,
                                                                    bool check_inputs) {
  std::unique_ptr<WorkerProcess> worker(new WorkerProcess);
  const int log = worker->log_ = memfd_create("aotiserve-log", MFD_CLOEXEC);
  std::array<int, 2> sockets{};
  if (log < 0 || fcntl(log, F_SETFL, O_APPEND) != 0 ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot start a worker process");
  }
  worker->socket_ = sockets[0];
  const auto pid = Spawn({log, log, sockets[1], inputs.fd(), outputs.fd()}, check_inputs);
  close(sockets[1]);
  if (!pid.ok()) return pid.status();
  worker->pid_ = *pid;
  return worker;
}

WorkerProcess::~WorkerProcess() {
  if (alive()) Reap();
  close(socket_);
  close(log_);
}

int WorkerProcess::Reap() {
  int status = 0;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  return status;
}

// What an abort printed, or what a torch before 2.13 prints instead of putting it in the exception.
std::string WorkerProcess::LoggedError() const {
  static const LazyRE2 kError = {R"((?:what\(\):|Error:|error while loading) +([ -~]{1,300}))"};
  std::string log(16 << 10, '\0');
  std::string error;
  if (pread(log_, log.data(), log.size(), 0) > 0) RE2::PartialMatch(log, *kError, &error);
  return error;
}

absl::StatusOr<Message> WorkerProcess::Ask(const Message& command, absl::Duration limit,
                                           std::stop_token stop) {
  const std::stop_callback hang_up(stop, [&] { shutdown(socket_, SHUT_RDWR); });
  std::ignore = ftruncate(log_, 0);
  pollfd readable = {.fd = socket_, .events = POLLIN};
  const auto milliseconds = static_cast<int>(absl::ToInt64Milliseconds(limit));
  if (Send(socket_, command) && TEMP_FAILURE_RETRY(poll(&readable, 1, milliseconds)) == 0) {
    Reap();
    return absl::DeadlineExceededError(
        absl::StrCat("it ran for over ", absl::FormatDuration(limit)));
  }
  std::optional<Message> answer = Receive(socket_);
  if (answer && answer->status.ok()) return *std::move(answer);

  absl::Status status = answer ? answer->status : absl::AbortedError(DescribeDeath(Reap()));
  if (stop.stop_requested()) return absl::CancelledError("the server is stopping");
  const std::string logged = LoggedError();
  if (absl::StrContains(status.message(), logged)) return status;
  return absl::Status(status.code(), absl::StrCat(status.message(), ": ", logged));
}

}  // namespace aotiserve
