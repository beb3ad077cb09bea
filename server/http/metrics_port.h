// Serves /metrics, from a thread of its own, so that scrapes and requests never wait for each
// other.
#pragma once

#include <memory>
#include <string>

#include <prometheus/registry.h>

#include "server/http/http_port.h"
#include "server/http/metrics_page.h"

namespace aotiserve {

// The port is open for the life of this.
class MetricsPort {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsPort>> Open(const ServerConfig& config,
                                                           MetricsPage page);

  // "host:port", with the port that the system chose for 0.
  const std::string& address() const { return address_; }

 private:
  explicit MetricsPort(MetricsPage page);
  HttpResponse Scrape(const HttpRequest& request);

  const MetricsPage page_;
  prometheus::Registry own_series_;
  prometheus::Counter& scrapes_;
  prometheus::Counter& bytes_;
  prometheus::Summary& microseconds_;
  std::string address_;
  EventLoop loop_{1};  // Last, so that its thread ends first. It owns the port.
};

}  // namespace aotiserve
