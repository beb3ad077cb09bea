// The life of the server: start, signals and stop.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include <absl/cleanup/cleanup.h>
#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/base/resources.h"
#include "runtime/package/scratch_folder.h"
#include "runtime/telemetry/log.h"
#include "server/api/factory.h"
#include "server/cli/commands.h"
#include "server/grpc/ports.h"
#include "server/grpc/threads.h"
#include "server/http/metrics_port.h"
#include "server/http/routes/choice.h"
#include "server/http/routes/example.h"
#include "server/http/routes/routes.h"

namespace aotiserve {
namespace {

// A health watch or an idle stream never ends by itself, so there has to be a limit.
constexpr absl::Duration kTimeToTakeReplies = absl::Seconds(5);
constexpr absl::Duration kTimeToSendTraces = absl::Seconds(2);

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

// Null if no port is given.
absl::StatusOr<std::shared_ptr<HttpPort>> OpenHttp(const ServerConfig& config, Api& api,
                                                   const std::shared_ptr<Budget>& budget) {
  if (!config.http_port) return nullptr;
  ASSIGN_OR_RETURN(const std::shared_ptr<Tls> tls, Tls::Load(config.tls, Tls::Protocol::kHttp1));
  static EventLoop* const kSlowLoop = new EventLoop(std::clamp(UsableCores() / 2, 1, 8));
  const Dispatch slow_threads = [](auto task) { kSlowLoop->PostLast(std::move(task)); };
  const Limits& limits = config.limits;
  std::shared_ptr<HttpPort> port = HttpPort::Open(
      std::make_shared<HttpService>(GrpcLoop(), slow_threads, limits, config.max_connection_age,
                                    budget, RouteTo(api), IdentifyCallers(api)),
      {config.host, *config.http_port, limits.max_connections, Listener::MainShare(config), tls,
       limits.stall_timeout});
  if (port == nullptr) return config.CannotListen(*config.http_port, "--http-port");
  return port;
}

std::string UrlOf(const ServerConfig& config, const HttpPort& port) {
  return absl::StrCat(config.tls.key.empty() ? "http://" : "https://", config.Address(port.port()));
}

void SuggestRequest(const Api& api, std::string_view url) {
  const std::vector<ServableHandle> models = FindOutermost(api);
  if (models.empty() || api.keys().are_needed()) return;
  const auto pipeline = std::ranges::find_if(
      models, [](const ServableHandle& one) { return one->config.As<PipelineConfig>(); });
  const LoadedModel& model = pipeline == models.end() ? *models[0] : **pipeline;
  LOG(INFO) << "try: " << ExampleCommand(url, model);
}

int64_t FreeMemory() {
  const MemoryUse memory = HostMemory();
  return memory.total - memory.used;
}

// Models that are ready serve while the others load, so it starts with a size.
std::shared_ptr<Budget> MakeBudget(const Limits& limits) {
  auto budget = std::make_shared<Budget>(limits, OnGrpcThreads());
  budget->FitInto(FreeMemory());
  return budget;
}

// Until a signal stops it or the first loads fail. Gives whether the server has been ready.
absl::StatusOr<bool> Run(const Signals& signals, Registry& registry, Loader& loader, Budget& budget,
                         absl::FunctionRef<void(Health)> set_health,
                         absl::FunctionRef<void()> on_ready) {
  absl::Time trimmed_at;
  for (bool ready = false;;) {
    const int signal = signals.Await(absl::Milliseconds(ready ? 100 : 10));
    if (Stops(signal)) return ready;
    if (signal == SIGHUP) loader.Reload();
    loader.waiting_room().DropExpired();
    const std::optional<absl::Status> started = loader.started();
    if (!started) continue;
    if (!started->ok()) return *started;
    set_health(registry.CheckHealth());
    if (ready && MonotonicNow() - trimmed_at < kTrimInterval) continue;
    ReturnFreeMemory(kKeptHeap);
    trimmed_at = MonotonicNow();
    budget.FitInto(FreeMemory());  // Again and again, so that it follows each reload.
    if (!std::exchange(ready, true)) on_ready();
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

  const absl::StatusOr<ApiKeys> keys = ApiKeys::Load(config.api_key_file);
  if (!keys.ok()) return Fail(keys.status().message());

  AllowAllDescriptors();
  Registry registry;
  options.factory = MakeFactory(config, registry, BehindReadyWork());
  options.reload_keys = [&] { return keys->Reload(); };
  options.first_loads_at_once = UsableCores();
  Loader loader(std::move(options), manifest, registry);
  Tracer* const tracer = OpenTracer();
  Api api(config, registry, {model_control ? &loader : nullptr, &loader.waiting_room(), tracer},
          *keys);
  const std::shared_ptr<Budget> budget = MakeBudget(config.limits);
  auto opened = GrpcPorts::Open(config, api, budget);
  if (!opened.ok()) return Fail(opened.status().message());
  const std::unique_ptr<GrpcPorts> ports = *std::move(opened);
  const auto opened_http = OpenHttp(config, api, budget);
  if (!opened_http.ok()) return Fail(opened_http.status().message());
  const std::shared_ptr<HttpPort>& http = *opened_http;
  const absl::Cleanup close_http = [&] {
    if (http) http->Close(absl::ZeroDuration());
  };
  auto metrics = MetricsPort::Open(
      config, {registry, loader, *budget, [&] { return ports->CountConnections(); }, http});
  if (!metrics.ok()) return Fail(metrics.status().message());
  LOG_IF(INFO, http) << "listening: HTTP on " << UrlOf(config, *http);
  LOG(INFO) << "listening: gRPC on " << ports->grpc_address() << ", metrics on http://"
            << (*metrics)->address() << "/metrics";
  LOG_IF(INFO, config.health_port) << "listening: health on " << ports->health_address();
  const auto set_health = [&](Health health) {
    if (api.SetHealth(health)) ports->PublishHealth();
  };

  loader.Start();
  const absl::StatusOr<bool> was_ready = Run(signals, registry, loader, *budget, set_health, [&] {
    if (http) SuggestRequest(api, UrlOf(config, *http));
    LOG(INFO) << "ready";
  });
  const int status = was_ready.ok() ? 0 : Fail(was_ready.status().message());
  set_health(Health::kDown);
  if (was_ready.value_or(false) && config.shutdown_delay > absl::ZeroDuration()) {
    LOG(INFO) << "no longer ready, and serving for another " << config.shutdown_delay;
    WaitToStop(signals, config.shutdown_delay, [] { return false; });
  }
  loader.Stop();  // Until now, a request could still load its model.

  LOG_IF(INFO, was_ready.ok()) << "stopping, once the accepted requests are answered";
  const std::future<void> drain = std::async(std::launch::async, [&] {
    ports->SendClientsAway();
    if (http) http->SendClientsAway();
    loader.Join();
    registry.Drain();
    const absl::Time last_call = MonotonicNow() + kTimeToTakeReplies;
    ports->Close(kTimeToTakeReplies);
    if (http) http->Close(last_call - MonotonicNow());
    metrics->reset();
    if (tracer != nullptr) tracer->Flush(kTimeToSendTraces);
  });
  const auto drained = [&] {
    return drain.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  if (!WaitToStop(signals, config.drain_timeout, drained)) {
    LOG(WARNING) << "exiting with calls still open, at the drain_timeout of "
                 << config.drain_timeout;
    Quit(status);
  }
  if (tracer != nullptr) Quit(status);  // Its thread may still be waiting for the collector.
  return status;
}

}  // namespace aotiserve
