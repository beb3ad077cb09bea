// The Prometheus series of one version of a model. docs/reference/metrics.md describes them.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <prometheus/labels.h>
#include <prometheus/registry.h>

#include "runtime/base/mutex.h"

namespace aotiserve {

using MetricFamilies = std::vector<prometheus::MetricFamily>;

// Why a valid request got no result from the model.
enum class Refusal : uint8_t {
  kQueueFull,
  kQueueBytes,
  kTooLate,  // The request was predicted to miss its deadline.
  kExpired,
  kCancelled,
  kStopping,
  kDown,        // No instance can run.
  kServerFull,  // A limit for all models together.
};

enum class AuditResult : uint8_t { kSame, kDifferent, kFailed };

enum class ShadowResult : uint8_t { kSame, kDifferent, kFailed, kSkipped };

struct QueueState {
  int64_t queued = 0;  // Requests.
  int64_t queued_bytes = 0;
  int64_t in_flight = 0;  // Requests that are queued or running.
  int64_t busy_instances = 0;
  int64_t suspects = 0;  // Queued requests that may crash the model.
};

struct RunReport {
  int64_t requests = 0;
  int64_t rows = 0;  // Without filler rows.
  int64_t filler_rows = 0;
  int64_t bytes = 0;  // Without padding.
  int64_t padding_bytes = 0;
  absl::Duration took;
};

// The totals that Triton's clients ask for.
struct Statistics {
  struct Timing {
    int64_t count = 0;
    absl::Duration total;

    void Add(absl::Duration each, int64_t times = 1);
  };

  Timing success, failure, queue, compute;  // These count requests.
  int64_t runs = 0;
  std::map<int64_t, Timing> runs_by_rows;
  int64_t rows = 0;
  absl::Time last_run = absl::UnixEpoch();
};

// In the order of the `reason` label's values.
enum class SequenceFate : uint8_t { kEnded, kExpired, kEvicted, kUnloaded };

// The series of a model with state. They last as long as the ModelMetrics that they belong to.
struct SequenceMetrics {
  prometheus::Gauge& count;
  prometheus::Gauge& bytes;
  std::vector<prometheus::Counter*> fates;  // By SequenceFate.
};

// The series outlast a reload, and end when the version is removed. Thread-safe, and quick enough
// to call under a lock.
class ModelMetrics {
 public:
  ModelMetrics(const std::string& model, int64_t version);

  MetricFamilies Collect() const;
  Statistics statistics() const;

  void OnLoadAttempt(bool succeeded);
  void SetReady(bool ready);
  void SetInstances(int count);
  void OnReply(absl::StatusCode code, absl::Duration took);
  void OnCrash(bool lost_state);
  void OnRestart(absl::Duration took);
  void OnRetry();
  void OnTruncated(int64_t texts);  // The first call adds the series.
  void OnAudit(AuditResult result, absl::Duration took);
  // The memory of a worker process counts between these two calls.
  void AddWorker(int pid);
  void RemoveWorker(int pid);
  int64_t MeasureWorkers() const;  // Their ProportionalBytes.

  void SetQueueState(const QueueState& state);
  void OnRefusal(Refusal why);
  void OnDequeued(absl::Duration waited);
  void OnRun(const RunReport& run);

  SequenceMetrics AddSequenceSeries();

  // The first call of each adds its series.
  void OnShadow(ShadowResult result);
  void OnShadowDifference(double difference);
  void OnEvicted(int times = 1);
  void SetCountedMemory(int64_t bytes);

 private:
  prometheus::Counter& Counter(const char* name, const char* help, prometheus::Labels more = {});
  prometheus::Gauge& Gauge(const char* name, const char* help);
  prometheus::Histogram& Histogram(const char* name, const char* help,
                                   const std::vector<double>& buckets);
  prometheus::Counter& Requests(absl::StatusCode code);
  prometheus::Counter& Loads(bool succeeded);
  std::set<int> workers() const;

  prometheus::Registry registry_;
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
  prometheus::Counter& audit_seconds_;
  prometheus::Gauge& worker_memory_;
  prometheus::Gauge& queue_depth_;
  prometheus::Gauge& queue_bytes_;
  prometheus::Gauge& suspects_;
  prometheus::Gauge& in_flight_;
  prometheus::Gauge& busy_instances_;
  prometheus::Gauge& instances_;
  prometheus::Gauge& ready_;
  std::vector<prometheus::Counter*> refusals_;  // By Refusal.
  std::vector<prometheus::Counter*> audits_;    // By AuditResult.

  std::once_flag has_shadow_series_;
  std::vector<prometheus::Counter*> shadows_;  // By ShadowResult.

  mutable Mutex mutex_;
  Statistics statistics_ ABSL_GUARDED_BY(mutex_);
  std::set<int> workers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace aotiserve
