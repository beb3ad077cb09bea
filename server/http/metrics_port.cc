#include "server/http/metrics_port.h"

#include <prometheus/counter.h>
#include <prometheus/summary.h>
#include <prometheus/text_serializer.h>

namespace aotiserve {

MetricsPort::MetricsPort(MetricsPage page)
    : page_(std::move(page)),
      scrapes_(prometheus::BuildCounter()
                   .Name("exposer_scrapes_total")
                   .Help("Scrapes.")
                   .Register(own_series_)
                   .Add({})),
      bytes_(prometheus::BuildCounter()
                 .Name("exposer_transferred_bytes_total")
                 .Help("Bytes of their pages.")
                 .Register(own_series_)
                 .Add({})),
      microseconds_(
          prometheus::BuildSummary()
              .Name("exposer_request_latencies")
              .Help("Microseconds that making a page took.")
              .Register(own_series_)
              .Add({}, prometheus::Summary::Quantiles{{0.5, 0.05}, {0.9, 0.01}, {0.99, 0.001}})) {}

absl::StatusOr<std::unique_ptr<MetricsPort>> MetricsPort::Open(const ServerConfig& config,
                                                               MetricsPage page) {
  std::unique_ptr<MetricsPort> port(new MetricsPort(std::move(page)));
  const auto serve = [self = port.get(), limit = config.limits.stall_timeout](auto socket) {
    ServeOnePage(self->loop_, std::move(socket), limit,
                 [self](std::string_view path) { return self->Scrape(path); });
  };
  const std::shared_ptr<Listener> listener = Listener::Open(
      port->loop_,
      {config.host, config.metrics_port, Listener::kFewConnections, Listener::kSmallShare}, serve);
  if (listener == nullptr) return config.CannotListen(config.metrics_port, "--metrics-port");
  port->address_ = config.Address(listener->port());
  return port;
}

Page MetricsPort::Scrape(std::string_view path) {
  if (path != "/metrics" && !path.starts_with("/metrics/")) {
    return {404, "text/plain", "the metrics are at /metrics\n"};
  }
  const absl::Time start = MonotonicNow();
  std::vector<prometheus::MetricFamily> families = page_.Collect();
  std::ranges::move(own_series_.Collect(), std::back_inserter(families));
  std::string text = prometheus::TextSerializer().Serialize(families);
  scrapes_.Increment();
  bytes_.Increment(static_cast<double>(text.size()));
  microseconds_.Observe(absl::ToDoubleMicroseconds(MonotonicNow() - start));
  return {200, "text/plain; version=0.0.4; charset=utf-8", std::move(text)};
}

}  // namespace aotiserve
