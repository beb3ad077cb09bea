#include "runtime/executor/worker/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "runtime/executor/torch_error.h"
#include "runtime/executor/worker/channel.h"

namespace aotiserve {
namespace {

using enum Failure::Kind;

constexpr absl::Duration kWaitStep = absl::Milliseconds(100);
constexpr absl::Duration kLongestStop = absl::Seconds(5);

Failure CannotStart(int error) {
  return {kCannotLoad,
          absl::StrCat("cannot start a worker process: ", std::generic_category().message(error))};
}

std::vector<char*> PointersTo(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

void LimitCoreFiles(pid_t pid, bool allowed) {
  rlimit limit{};
  getrlimit(RLIMIT_CORE, &limit);
  // Where cores are piped to a program, the kernel ignores every limit but 1.
  limit.rlim_cur = allowed ? limit.rlim_max : std::min<rlim_t>(1, limit.rlim_max);
  prlimit(pid, RLIMIT_CORE, &limit, nullptr);
}

std::string DescribeDeath(int status) {
  if (!WIFSIGNALED(status)) return absl::StrCat("its process exited with ", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGFPE) return "its process died of an integer division by zero";
  if (WTERMSIG(status) == SIGILL) {
    return "it uses instructions that this CPU lacks; export it on the kind of machine that serves "
           "it";
  }
  return absl::StrCat("its process died (", strsignal(WTERMSIG(status)), ")");
}

bool CameFromOutside(int status) {
  constexpr std::array kFaults = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
  return WIFSIGNALED(status) && std::ranges::count(kFaults, WTERMSIG(status)) == 0;
}

// As by SIGSTOP.
bool IsStopped(pid_t pid) {
  siginfo_t change{};
  return waitid(P_PID, pid, &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 && change.si_pid == pid;
}

}  // namespace

FailureOr<pid_t> WorkerProcess::Spawn(const std::vector<int>& fds, Options options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&actions); };
  // In two steps, since a descriptor may now have the number that another one needs.
  const int count = static_cast<int>(fds.size());
  const int spare = std::max(std::ranges::max(fds), count) + 1;
  for (int i = 0; i < count; ++i) posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
  for (int i = 0; i < count; ++i) {
    posix_spawn_file_actions_adddup2(&actions, spare + i, i + 1);
    posix_spawn_file_actions_addclose(&actions, spare + i);
  }

  std::vector<char*> environment = PointersTo(options.environment);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto overrides = [&](const std::string& own) { return own.starts_with(name); };
    if (std::ranges::none_of(options.environment, overrides)) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  std::vector<std::string>& words = options.script;
  const std::string program = words.empty() ? "/proc/self/exe" : words[0];
  if (words.empty()) words = {"aotiserve", std::string(kWorkerArgument)};
  std::vector<char*> arguments = PointersTo(words);
  arguments.push_back(nullptr);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
  if (error != 0) return CannotStart(error);
  return pid;
}

FailureOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Start(const std::deque<Lane>& lanes,
                                                               const Options& options) {
  std::unique_ptr<WorkerProcess> worker(new WorkerProcess);
  const int log = worker->log_ = memfd_create("aotiserve-log", MFD_CLOEXEC);
  if (log < 0 || fcntl(log, F_SETFL, O_APPEND) != 0) return CannotStart(errno);

  std::vector<int> fds = {log, log};
  std::vector<int> far_ends;
  const absl::Cleanup close_far_ends = [&] { std::ranges::for_each(far_ends, close); };
  worker->is_script_ = !options.script.empty();
  for (size_t i = 0; i < lanes.size() + (worker->is_script_ ? 1 : 0); ++i) {
    std::array<int, 2> ends{};
    const int made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    if (made != 0) return CannotStart(errno);
    worker->sockets_.push_back(ends[0]);
    far_ends.push_back(ends[1]);
    fds.push_back(ends[1]);
    if (i < lanes.size()) fds.insert(fds.end(), {lanes[i].inputs.fd(), lanes[i].outputs.fd()});
  }
  ASSIGN_OR_FAIL(const pid_t, pid, Spawn(fds, options));
  worker->pid_ = pid;
  LimitCoreFiles(pid, options.core_files);
  return worker;
}

WorkerProcess::~WorkerProcess() {
  if (faults_ != nullptr) std::exchange(faults_, nullptr)->OnWorkerEnd(pid_);  // It is no crash.
  if (pid_ > 0) End();
  std::ranges::for_each(sockets_, close);
  close(log_);
}

void WorkerProcess::ReportTo(FaultLog* faults) {
  faults_ = faults;
  if (faults_ != nullptr) faults_->OnWorkerStart(pid_);
  TakePrinted();
}

bool WorkerProcess::HasHungUp() const {
  pollfd hang_up = {.fd = sockets_[0], .events = POLLRDHUP};
  return TEMP_FAILURE_RETRY(poll(&hang_up, 1, 0)) != 0;
}

bool WorkerProcess::Alive() {
  if (!HasHungUp()) return true;
  End();
  return false;
}

Failure WorkerProcess::End(std::string why, Failure::Kind kind) {
  std::call_once(ended_, [&] {
    if (faults_ != nullptr) faults_->OnWorkerEnd(pid_);
    int status = 0;
    kill(pid_, SIGKILL);
    if (is_script_) kill(-pid_, SIGKILL);  // It leads a group, with any children of its own.
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    // A child of the worker may hold the other ends open.
    for (const int socket : sockets_) shutdown(socket, SHUT_RDWR);

    const bool killed = why.empty() && CameFromOutside(status);
    if (why.empty()) why = DescribeDeath(status);
    why += LastWords();
    death_ = {killed ? kWorkerLost : kind, why, SafeValuesIn(why)};
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGFPE) death_.safe_values = {1, INT64_MAX};
    if (faults_ != nullptr) faults_->OnCrash(why);
  });
  return death_;
}

// What an abort, a device-side assert or the dynamic loader printed.
std::string WorkerProcess::LastWords() const {
  static const LazyRE2 kError = {R"((?:what\(\):|Assertion|error while loading) +([^\n\0]+))"};
  std::string log(16 << 10, '\0');
  std::string_view error;
  const bool found =
      pread(log_, log.data(), log.size(), 0) > 0 && RE2::PartialMatch(log, *kError, &error);
  return found ? absl::StrCat(": ", PublicLine(error)) : "";
}

// Of a flood it logs the end, since that is where a traceback names its cause.
void WorkerProcess::TakePrinted() const {
  constexpr off_t kMostLogged = 16 << 10;
  const off_t size = lseek(log_, 0, SEEK_END);
  if (size <= 0) return;
  std::string text(is_script_ && faults_ != nullptr ? std::min(size, kMostLogged) : 0, '\0');
  const off_t skipped = size - std::ssize(text);
  const bool has_read = pread(log_, text.data(), text.size(), skipped) > 0;
  std::ignore = ftruncate(log_, 0);
  if (!has_read) return;
  if (skipped > 0) faults_->OnPrinted(absl::StrCat("(", skipped, " bytes are left out)"));
  faults_->OnPrinted(text);
}

FailureOr<Message> WorkerProcess::Await(int socket, absl::Duration limit) {
  pollfd readable = {.fd = socket, .events = POLLIN};
  // In steps, so that a time in which either process was frozen does not count against the run.
  for (absl::Duration ran, stopped;;) {
    const absl::Duration step = std::min(kWaitStep, limit - ran);
    const timespec patience = absl::ToTimespec(step);
    if (TEMP_FAILURE_RETRY(ppoll(&readable, 1, &patience, nullptr)) != 0) break;
    (IsStopped(pid_) ? stopped : ran) += step;
    if (stopped >= std::min(limit, kLongestStop)) {
      return End("its process was stopped from outside", kWorkerLost);
    }
    if (ran >= limit) {
      return End(absl::StrCat("it ran past its time limit of ", absl::FormatDuration(limit)));
    }
  }
  std::optional<Message> answer = Receive(socket, encoding());
  if (!answer) return End();
  if (!answer->failure) return *std::move(answer);
  return answer->failure->kind == kDeviceLost ? End(answer->failure->message) : *answer->failure;
}

FailureOr<Message> WorkerProcess::Ask(int lane, const Message& command, absl::Duration limit,
                                      std::stop_token stop) {
  const int socket = sockets_[lane];
  const std::stop_callback hang_up(stop, [&] { shutdown(socket, SHUT_RDWR); });
  const uint64_t ended_before = commands_ended_;
  ++commands_begun_;
  TakePrinted();
  const bool sent = Send(socket, command, encoding());
  FailureOr<Message> answer = sent ? Await(socket, limit) : End();
  const bool alone = commands_begun_ == ended_before + 1;
  ++commands_ended_;
  if (is_script_ && faults_ != nullptr) TakePrinted();

  if (stop.stop_requested()) return Failure{kWorkerLost, "the server is stopping"};
  if (answer.Is(kCrashed) && !(sent && alone)) {
    return Failure{kWorkerLost, answer.failure().message, answer.failure().safe_values};
  }
  return answer;
}

}  // namespace aotiserve
