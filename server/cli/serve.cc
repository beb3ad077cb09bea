// The life of the server: start, signals and stop.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include <absl/cleanup/cleanup.h>
#include <absl/log/log.h>

#include "runtime/base/resources.h"
#include "runtime/package/scratch_folder.h"
#include "runtime/telemetry/log.h"
#include "server/cli/commands.h"
#include "server/grpc/ports.h"
#include "server/grpc/threads.h"
#include "server/http/metrics_port.h"

namespace aotiserve {
namespace {

// Threads inherit the mask, so the signals wait for Await. So do worker processes, which keeps a
// Ctrl-C in a terminal from reaching them.
class Signals {
 public:
  Signals() {
    sigemptyset(&set_);
    for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&set_, signal);
    pthread_sigmask(SIG_BLOCK, &set_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);  // A closed log must not end the server.
  }

  // 0 if none comes in time.
  int Await(absl::Duration patience) const {
    const timespec limit = absl::ToTimespec(patience);
    return std::max(sigtimedwait(&set_, nullptr, &limit), 0);
  }

 private:
  sigset_t set_{};
};

bool Stops(int signal) { return signal == SIGINT || signal == SIGTERM; }

// Connections may take half of them, and the usual limit is 1024.
void AllowAllDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A run cannot be interrupted, so no destructor may wait for one. Workers end by themselves.
[[noreturn]] void Quit(int status) {
  ScratchFolder::RemoveAll();
  FlushLog();
  _exit(status);
}

// Until a signal stops it or the first loads fail. Gives whether the server has been ready.
absl::StatusOr<bool> Run(const Signals& signals, Registry& registry, Loader& loader,
                         absl::FunctionRef<void(Health)> set_health) {
  absl::Time trimmed_at = MonotonicNow();
  for (bool ready = false;;) {
    const int signal = signals.Await(absl::Milliseconds(ready ? 100 : 10));
    if (Stops(signal)) return ready;
    if (signal == SIGHUP) loader.Reload();
    const std::optional<absl::Status> started = loader.started();
    if (!started) continue;
    if (!started->ok()) return *started;
    set_health(registry.CheckHealth());
    LOG_IF(INFO, !std::exchange(ready, true)) << "ready";
    if (MonotonicNow() - trimmed_at < kTrimInterval) continue;
    ReturnFreeMemory(kKeptHeap);
    trimmed_at = MonotonicNow();
  }
}

// False if `limit` passes before `over` holds. A second signal ends the process.
bool WaitToStop(const Signals& signals, absl::Duration limit, absl::FunctionRef<bool()> over) {
  for (const absl::Time end = MonotonicNow() + limit; !over();) {
    if (MonotonicNow() >= end) return false;
    if (const int signal = signals.Await(absl::Milliseconds(5)); Stops(signal)) {
      LOG(WARNING) << "exiting at once, on a second signal";
      Quit(128 + signal);
    }
  }
  return true;
}

}  // namespace

int Serve(Loader::Options options, bool model_control) {
  const Signals signals;
  StopWaitingForLogReader();
  const absl::Cleanup flush = FlushLog;
  const Manifest manifest = options.read();
  for (const std::string& problem : manifest.problems) Fail(problem);
  if (!manifest.problems.empty()) return 1;
  const ServerConfig& config = manifest.server;

  AllowAllDescriptors();
  Registry registry;
  options.factory = MakeFactory(config, OnGrpcThreads());
  options.first_loads_at_once = UsableCores();
  Loader loader(std::move(options), manifest, registry);
  Api api(config.limits, registry, model_control ? &loader : nullptr);
  const auto account = std::make_shared<Account>(config.limits, OnGrpcThreads());
  auto opened = GrpcPorts::Open(config, api, account);
  if (!opened.ok()) return Fail(opened.status().message());
  const std::unique_ptr<GrpcPorts> ports = *std::move(opened);
  auto metrics = MetricsPort::Open(
      config, {registry, loader, *account, [&] { return ports->CountConnections(); }});
  if (!metrics.ok()) return Fail(metrics.status().message());
  LOG(INFO) << "listening: gRPC on " << ports->grpc_address() << ", metrics on http://"
            << (*metrics)->address() << "/metrics";
  LOG_IF(INFO, config.health_port) << "listening: health on " << ports->health_address();
  const auto set_health = [&](Health health) {
    if (api.SetHealth(health)) ports->PublishHealth();
  };

  loader.Start();
  const absl::StatusOr<bool> was_ready = Run(signals, registry, loader, set_health);
  const int status = was_ready.ok() ? 0 : Fail(was_ready.status().message());
  loader.Stop();
  set_health(Health::kDown);
  if (was_ready.value_or(false) && config.shutdown_delay > absl::ZeroDuration()) {
    LOG(INFO) << "no longer ready, and serving for another " << config.shutdown_delay;
    WaitToStop(signals, config.shutdown_delay, [] { return false; });
  }

  LOG_IF(INFO, status == 0) << "stopping, once the accepted requests are answered";
  const std::future<void> drain = std::async(std::launch::async, [&] {
    ports->SendClientsAway();
    loader.Join();
    registry.Drain();
    ports->Close();
    metrics->reset();
  });
  const auto drained = [&] {
    return drain.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  if (!WaitToStop(signals, config.drain_timeout, drained)) {
    LOG(WARNING) << "exiting with calls still open, at the drain_timeout of "
                 << config.drain_timeout;
    Quit(status);
  }
  return status;
}

}  // namespace aotiserve
