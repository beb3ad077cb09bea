// The Prometheus series of one version of a model. docs/metrics.md describes them.
#pragma once

#include <absl/status/status.h>
#include <prometheus/labels.h>

#include "config/manifest.h"
#include "runtime/batching/batcher.h"

namespace prometheus {
class Counter;
class Gauge;
class Histogram;
class Registry;
}  // namespace prometheus

namespace aotiserve {

// Thread-safe.
class ModelMetrics final : public BatchObserver {
 public:
  // `registry` must outlive this.
  ModelMetrics(prometheus::Registry& registry, const ModelConfig& model);

  void SetReady(bool ready);
  void OnReply(absl::StatusCode code, absl::Duration took);

  void OnQueueDepth(int64_t requests) override;
  void OnDequeued(absl::Duration waited) override;
  void OnRun(int64_t rows, absl::Duration took) override;

 private:
  prometheus::Counter& Requests(absl::StatusCode code);

  prometheus::Registry& registry_;
  const prometheus::Labels labels_;
  prometheus::Counter& requests_ok_;
  prometheus::Histogram& request_duration_;
  prometheus::Histogram& queue_duration_;
  prometheus::Histogram& execute_duration_;
  prometheus::Histogram& batch_size_;
  prometheus::Gauge& queue_depth_;
  prometheus::Gauge& ready_;
};

}  // namespace aotiserve
