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
  const Limits small = {.max_message_size = 4096,
                        .max_output_size = 256 << 20,
                        .max_queue_bytes = 0,
                        .max_concurrent_streams = 0,
                        .max_connections = Listener::kFewConnections,
                        .stall_timeout = config.limits.stall_timeout};
  EventLoop& loop = port->loop_;
  const Dispatch on_loop = [&loop](auto task) { loop.PostLast(std::move(task)); };
  const auto budget = std::make_shared<Budget>(small, on_loop);
  const auto handler = [self = port.get()](const HttpRequest& request, Respond respond) {
    respond(self->Scrape(request)).IgnoreError();
    return PendingCall();
  };
  const std::shared_ptr<HttpPort> http = HttpPort::Open(
      std::make_shared<HttpService>(loop, on_loop, small, absl::ZeroDuration(), budget, handler),
      {config.host, config.metrics_port, small.max_connections, Listener::kSmallShare});
  if (http == nullptr) return config.CannotListen(config.metrics_port, "--metrics-port");
  port->address_ = config.Address(http->port());
  return port;
}

HttpResponse MetricsPort::Scrape(const HttpRequest& request) {
  if (request.method != HttpRequest::Method::kGet) {
    return {405, "only GET is served here\n", "text/plain", {}, "GET"};
  }
  if (request.path != "/metrics" && !request.path.starts_with("/metrics/")) {
    return {404, "the metrics are at /metrics\n", "text/plain"};
  }
  const absl::Time start = MonotonicNow();
  std::vector<prometheus::MetricFamily> families = page_.Collect();
  std::ranges::move(own_series_.Collect(), std::back_inserter(families));
  std::string text = prometheus::TextSerializer().Serialize(families);
  scrapes_.Increment();
  bytes_.Increment(static_cast<double>(text.size()));
  microseconds_.Observe(absl::ToDoubleMicroseconds(MonotonicNow() - start));
  return {200, std::move(text), "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace aotiserve
