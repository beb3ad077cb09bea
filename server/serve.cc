#include <sys/resource.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include <absl/log/log.h>
#include <prometheus/registry.h>

#include "server/commands.h"
#include "server/endpoints.h"
#include "server/report.h"

namespace aotiserve {
namespace {

// Threads inherit the mask, so the signals wait for sigwait. So do worker processes, which keeps a
// Ctrl-C in a terminal from reaching them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// At the usual 1024, connections would use up the descriptors that a restart needs.
void AllowAllDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status LoadModels(const Manifest& manifest, bool skip_failed, Registry& registry,
                        const std::stop_token& stop) {
  size_t loaded = 0;
  for (const ModelConfig& config : manifest.models) {
    const absl::StatusOr<std::shared_ptr<Model>> model = registry.Load(config, stop);
    if (stop.stop_requested()) return absl::OkStatus();
    if (!model.ok()) {
      if (!skip_failed) return model.status();
      LOG(ERROR) << model.status().message();
      continue;
    }
    ++loaded;
    LOG(INFO) << config.name << ": version " << config.version << " has "
              << Summarize((*model)->plan());
    for (const std::string& warning : (*model)->signature().warnings) {
      LOG(WARNING) << config.name << ": " << warning;
    }
  }
  return loaded > 0 ? absl::OkStatus() : absl::FailedPreconditionError("no model could be loaded");
}

void WatchHealth(Registry& registry, Endpoints& endpoints, const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kInterval(100);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopping;
  while (!stopping.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    endpoints.SetHealth(registry.CheckHealth());
  }
}

}  // namespace

int Serve(const Manifest& manifest, bool skip_failed) {
  for (const std::string& problem : manifest.problems) Fail(problem);
  if (!manifest.problems.empty()) return 1;

  const sigset_t stop_signals = BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);  // A closed log must not end the server.
  AllowAllDescriptors();
  const auto metrics = std::make_shared<prometheus::Registry>();
  Registry registry(manifest.models, manifest.server.limits, *metrics);
  const auto opened = Endpoints::Open(manifest.server, registry, metrics);
  if (!opened.ok()) return Fail(opened.status().message());
  Endpoints& endpoints = **opened;
  LOG(INFO) << "listening: gRPC on " << endpoints.grpc_address() << ", metrics on http://"
            << endpoints.metrics_address() << "/metrics";
  LOG_IF(INFO, manifest.server.health_port)
      << "listening: health on " << endpoints.health_address();

  absl::Status loading;
  std::jthread loader([&](const std::stop_token& stop) {
    loading = LoadModels(manifest, skip_failed, registry, stop);
    if (!loading.ok()) {
      kill(getpid(), SIGTERM);
    } else if (!stop.stop_requested()) {
      endpoints.SetHealth(registry.CheckHealth());
      LOG(INFO) << "ready";
      WatchHealth(registry, endpoints, stop);
    }
  });
  int received = 0;
  sigwait(&stop_signals, &received);
  loader.request_stop();
  loader.join();

  endpoints.SetHealth(Health::kDown);
  LOG_IF(INFO, loading.ok()) << "stopping, once the accepted requests are answered";
  registry.Drain();
  return loading.ok() ? 0 : Fail(loading.message());
}

}  // namespace aotiserve
