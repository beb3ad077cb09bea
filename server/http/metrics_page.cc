#include "server/http/metrics_page.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include <absl/time/clock.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>

#include "config/target.h"
#include "runtime/base/resources.h"
#include "runtime/executor/gpus.h"
#include "runtime/executor/load.h"

namespace aotiserve {
namespace {

using Families = std::vector<prometheus::MetricFamily>;

// Series whose values are read at each scrape.
class Readings {
 public:
  void Gauge(const char* name, const char* help, auto value,
             const prometheus::Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels).Set(
        static_cast<double>(value));
  }
  void Counter(const char* name, const char* help, auto value,
               const prometheus::Labels& labels = {}) {
    prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(labels).Increment(
        static_cast<double>(value));
  }
  Families Collect() const { return registry_.Collect(); }

 private:
  prometheus::Registry registry_;
};

size_t CountEntries(const char* folder) {
  const auto entries = ListFolder(folder);
  return entries.ok() ? entries->size() : 0;
}

void ReadProcess(absl::Time start, Readings& page) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;

  page.Counter("process_cpu_seconds_total", "CPU time, without the workers'.",
               absl::ToDoubleSeconds(absl::DurationFromTimeval(usage.ru_utime) +
                                     absl::DurationFromTimeval(usage.ru_stime)));
  page.Gauge("process_resident_memory_bytes", "Resident memory, without the workers'.",
             resident_pages * getpagesize());
  page.Gauge("process_virtual_memory_bytes", "Mapped memory.", mapped_pages * getpagesize());
  page.Gauge("process_open_fds", "Open file descriptors.", CountEntries("/proc/self/fd"));
  page.Gauge("process_max_fds", "The limit on them.", descriptors.rlim_cur);
  page.Gauge("process_threads", "Threads.", CountEntries("/proc/self/task"));
  page.Gauge("process_start_time_seconds", "When the server started, since 1970.",
             absl::ToUnixSeconds(start));
}

void ReadDevices(Readings& page) {
  const auto add = [&](Device device, MemoryUse memory) {
    const prometheus::Labels labels = {{"device", device.ToString()}};
    page.Gauge("aotiserve_device_memory_used_bytes", "Memory in use, by any process.", memory.used,
               labels);
    page.Gauge("aotiserve_device_memory_total_bytes", "All memory, or the container's limit.",
               memory.total, labels);
  };
  add({}, HostMemory());
  for (int index = 0; index < CountGpus(); ++index) {
    if (const auto memory = GpuMemory(index)) add({Device::Kind::kCuda, index}, *memory);
  }
}

void ReadReloads(const Loader::Reloads& reloads, Readings& page) {
  for (const auto& [result, count] :
       {std::pair("ok", reloads.succeeded), {"failed", reloads.failed}}) {
    page.Counter("aotiserve_reloads_total", "Reloads by SIGHUP or --watch, by result.", count,
                 {{"result", result}});
  }
  page.Gauge("aotiserve_last_reload_successful",
             "0 while what is served is not what was asked for.", reloads.last_succeeded);
}

void ReadBudget(const Budget::Totals& totals, Readings& page) {
  for (const auto& [limit, kind] : {std::pair(Budget::kTransferBytes, "transfer"),
                                    {Budget::kRequestBytes, "requests"},
                                    {Budget::kResultBytes, "replies"}}) {
    page.Gauge("aotiserve_held_bytes", "Memory that is held for callers, by kind.",
               totals.held[limit], {{"kind", kind}});
    page.Gauge("aotiserve_held_bytes_limit", "The limit on it.", totals.limits[limit],
               {{"kind", kind}});
  }
  page.Gauge("aotiserve_max_memory_bytes", "The limit on all kinds of held bytes together.",
             totals.limits[Budget::kMemory]);
  page.Gauge("aotiserve_requests_awaiting_room", "Requests that wait for room for their results.",
             totals.waiting);
  // In the order of Budget::DropReason.
  constexpr std::array kReasons = {"too_large", "no_room", "over_share", "stalled", "timed_out"};
  for (size_t i = 0; i < kReasons.size(); ++i) {
    page.Counter("aotiserve_dropped_calls_total", "Calls that the server ended, by reason.",
                 totals.dropped[i], {{"reason", kReasons[i]}});
  }
}

void ReadHttp(HttpPort& port, Readings& page) {
  page.Gauge("aotiserve_http_connections", "Open connections to the HTTP port.",
             port.CountConnections());
  for (const auto& [status, count] : port.CountResponses()) {
    page.Counter("aotiserve_http_responses_total", "Responses of the HTTP port, by status.", count,
                 {{"status", std::to_string(status)}});
  }
}

}  // namespace

Families MetricsPage::Collect() const {
  Readings page;
  page.Gauge("aotiserve_build_info", "Always 1.", 1,
             {{"version", AOTISERVE_VERSION}, {"torch_version", TorchVersion()}});
  page.Gauge("aotiserve_connections", "Open connections to the gRPC port.", count_connections());
  page.Counter("aotiserve_log_lines_dropped_total", "Lines that the log's reader was too slow for.",
               DroppedLogLines());
  ReadProcess(start, page);
  ReadDevices(page);
  ReadReloads(loader.reloads(), page);
  ReadBudget(budget.totals(), page);
  if (http != nullptr) ReadHttp(*http, page);

  Families families = page.Collect();
  std::ranges::move(registry.CollectMetrics(), std::back_inserter(families));
  return families;
}

}  // namespace aotiserve
