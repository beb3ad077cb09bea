// Serves /metrics: every model's series, and those of the process. docs/metrics.md lists them.
#pragma once

#include <memory>
#include <string>

#include <prometheus/exposer.h>

#include "runtime/lifecycle/loader.h"

namespace aotiserve {

// The port is open for the life of this.
struct MetricsPort {
  // `registry` and `loader` must outlive the result.
  static absl::StatusOr<MetricsPort> Open(const ServerConfig& config, const Registry& registry,
                                          const Loader& loader);

  std::shared_ptr<prometheus::Collectable> page;
  std::unique_ptr<prometheus::Exposer> exposer;
  std::string address;  // "host:port", with the port that the system chose for 0.
};

}  // namespace aotiserve
