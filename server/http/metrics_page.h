// Every model's series, and those of the process. docs/reference/metrics.md lists them.
#pragma once

#include <functional>
#include <vector>

#include <prometheus/metric_family.h>

#include "runtime/lifecycle/loader.h"
#include "runtime/request/budget.h"
#include "server/http/http_port.h"

namespace aotiserve {

// What it refers to must outlive it. Thread-safe.
struct MetricsPage {
  const Registry& registry;
  const Loader& loader;
  const Budget& budget;
  std::function<int64_t()> count_connections;  // Of the gRPC port.
  std::shared_ptr<HttpPort> http;              // May be null.
  absl::Time start = absl::Now();

  std::vector<prometheus::MetricFamily> Collect() const;
};

}  // namespace aotiserve
