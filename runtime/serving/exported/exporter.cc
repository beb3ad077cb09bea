#include "runtime/serving/exported/exporter.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/executor/python/interpreter.h"
#include "runtime/executor/worker/process.h"
#include "runtime/serving/servable.h"

namespace aotiserve {
namespace {

constexpr size_t kLongestLine = 64 << 10;

// Runs a program, and gives `take` each line that it prints, until that says it has enough. The
// program's output is a socket, from which it can tell that the server has gone.
absl::Status ReadLinesOf(WorkerProcess::Options program, const std::stop_token& stop,
                         absl::FunctionRef<bool(std::string_view)> take) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot start the export");
  }
  const absl::Cleanup close_ours = [&] { close(ends[0]); };
  FailureOr<pid_t> started = WorkerProcess::Spawn({ends[1], ends[1]}, std::move(program));
  close(ends[1]);
  RETURN_IF_ERROR(started.status());
  const absl::Cleanup end = [pid = started.value()] {
    kill(pid, SIGKILL);
    kill(-pid, SIGKILL);  // It leads a group, with the compilers.
    TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  };
  const std::stop_callback hang_up(stop, [&] { shutdown(ends[0], SHUT_RDWR); });
  std::string line;
  for (char next = 0; TEMP_FAILURE_RETRY(read(ends[0], &next, 1)) == 1;) {
    if (next != '\n' && next != '\r') {  // A progress bar ends no line.
      if (line.size() < kLongestLine) line += next;
    } else if (take(std::exchange(line, ""))) {
      break;
    }
  }
  return stop.stop_requested() ? ShuttingDown() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Export> FindExport(const ModelConfig& entry, const ServerConfig& server,
                                  std::stop_token stop, std::string_view gpu_failure) {
  if (!entry.IsFromHub()) return Export{entry.path};
  const auto& wanted = std::get<ExportConfig>(entry.kind);
  const std::string python = ChoosePython(server);
  // With PYTHONSAFEPATH, no stray file in the working folder can stand in for a library.
  WorkerProcess::Options program = {
      .environment = PythonEnvironment({"PYTHONSAFEPATH=1", "TQDM_MININTERVAL=10"}),
      .script = {python, "-u", "-m", "aotiserve._hub.cache", wanted.source,
                 std::string(gpu_failure)}};
  for (const auto& [flag, value] : wanted.flags) {
    program.script.push_back(absl::StrCat("--", flag, value.empty() ? "" : "=", value));
  }

  ModelMetrics unused(entry.name, entry.version);
  const FaultLog log(entry.name, /*stateful=*/false, unused);
  nlohmann::json result;
  const absl::Status ran = ReadLinesOf(std::move(program), stop, [&](std::string_view line) {
    result = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    const bool is_result = result.contains("folder") || result.contains("error");
    if (!is_result) log.OnPrinted(line);
    return is_result;
  });
  if (stop.stop_requested()) return ShuttingDown();
  if (result.contains("folder")) {
    return Export{result.value("folder", ""), result.value("may_use_cpu", false)};
  }
  if (result.contains("error")) return Invalid(wanted.source, ": ", result.value("error", ""));
  return absl::FailedPreconditionError(
      absl::StrCat(wanted.source, ": ", ran.ok() ? "the export did not run" : ran.message(),
                   "; it needs `pip install \"aotiserve[hub]\"`", NamePython(python)));
}

}  // namespace aotiserve
