// The Prometheus series of one version of a model. docs/metrics.md describes them.
#pragma once

#include <vector>

#include <absl/status/status.h>
#include <prometheus/labels.h>

#include "config/manifest.h"
#include "runtime/batching/observer.h"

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
  void SetInstances(int count);
  void OnReply(absl::StatusCode code, absl::Duration took);
  void OnCrash(bool lost_state);
  void OnRestart(absl::Duration took);
  void OnRetry();

  void OnLoad(const Load& load) override;
  void OnRefusal(Refusal why) override;
  void OnDequeued(absl::Duration waited) override;
  void OnRun(const RunReport& run) override;

 private:
  prometheus::Counter& Counter(const char* name, const char* help, prometheus::Labels more = {});
  prometheus::Gauge& Gauge(const char* name, const char* help);
  prometheus::Histogram& Histogram(const char* name, const char* help,
                                   const std::vector<double>& buckets);
  prometheus::Counter& Requests(absl::StatusCode code);

  prometheus::Registry& registry_;
  const prometheus::Labels labels_;
  prometheus::Counter& requests_ok_;
  prometheus::Histogram& request_duration_;
  prometheus::Histogram& queue_duration_;
  prometheus::Histogram& execute_duration_;
  prometheus::Histogram& batch_size_;
  prometheus::Counter& filler_rows_;
  prometheus::Counter& input_bytes_;
  prometheus::Counter& padding_bytes_;
  prometheus::Counter& crashes_;
  prometheus::Counter& restarts_;
  prometheus::Counter& restart_seconds_;
  prometheus::Counter& state_resets_;
  prometheus::Counter& retries_;
  prometheus::Gauge& queue_depth_;
  prometheus::Gauge& queue_bytes_;
  prometheus::Gauge& in_flight_;
  prometheus::Gauge& busy_instances_;
  prometheus::Gauge& instances_;
  prometheus::Gauge& ready_;
  std::vector<prometheus::Counter*> refusals_;  // By Refusal.
};

}  // namespace aotiserve
