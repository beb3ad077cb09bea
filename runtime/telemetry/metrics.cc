#include "runtime/telemetry/metrics.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include "runtime/base/resources.h"

namespace aotiserve {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

// Where requests are not merged, clients choose the rows of a run.
constexpr int64_t kMostRowsListed = 4096;

Buckets Seconds() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
          0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30};
}

Buckets Rows() { return {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}; }

// In the order of Refusal.
constexpr std::array kReasons = {"queue_full", "queue_bytes", "too_late", "expired",
                                 "cancelled",  "stopping",    "down",     "server_full"};

}  // namespace

void Statistics::Timing::Add(absl::Duration each, int64_t times) {
  count += times;
  total += each * times;
}

ModelMetrics::ModelMetrics(const std::string& model, int64_t version)
    : labels_{{"model", model}, {"version", absl::StrCat(version)}},
      requests_ok_(Requests(absl::StatusCode::kOk)),
      request_duration_(Histogram("aotiserve_request_duration_seconds",
                                  "Time from a request's arrival to its result.", Seconds())),
      queue_duration_(Histogram("aotiserve_queue_duration_seconds",
                                "Time from a request's arrival to the start of its batch.",
                                Seconds())),
      execute_duration_(Histogram("aotiserve_execute_duration_seconds",
                                  "Time of one run, with its copies in and out.", Seconds())),
      batch_size_(Histogram("aotiserve_batch_size", "Callers' rows in one run.", Rows())),
      filler_rows_(
          Counter("aotiserve_filler_rows_total", "Rows run only to reach a compiled size.")),
      input_bytes_(Counter("aotiserve_input_bytes_total", "Callers' input bytes that were run.")),
      padding_bytes_(Counter("aotiserve_padding_bytes_total", "Padding added to callers' rows.")),
      crashes_(Counter("aotiserve_worker_crashes_total", "Workers that died or had to be killed.")),
      restarts_(Counter("aotiserve_worker_restarts_total", "Workers that were started again.")),
      restart_seconds_(Counter("aotiserve_worker_restart_seconds_total", "Time spent on that.")),
      state_resets_(Counter("aotiserve_state_resets_total", "Crashes that lost a model's state.")),
      retries_(Counter("aotiserve_retries_total", "Runs that repeated part of a failed batch.")),
      audit_seconds_(Counter("aotiserve_audit_seconds_total", "Time that the audit has taken.")),
      worker_memory_(
          Gauge("aotiserve_worker_resident_memory_bytes", "Resident memory of its workers.")),
      queue_depth_(Gauge("aotiserve_queue_depth", "Requests that wait for a batch.")),
      queue_bytes_(Gauge("aotiserve_queue_bytes", "Input bytes of the requests that wait.")),
      suspects_(Gauge("aotiserve_queue_suspects", "Waiting requests that may crash the model.")),
      in_flight_(Gauge("aotiserve_requests_in_flight", "Requests that wait or run.")),
      busy_instances_(Gauge("aotiserve_busy_instances", "Instances that are running a batch.")),
      instances_(Gauge("aotiserve_instances", "Instances on all devices.")),
      ready_(Gauge("aotiserve_model_ready", "1 while the model accepts requests.")) {
  // A counter that first appears at 1 hides that event from rate().
  using enum absl::StatusCode;
  for (const auto code : {kCancelled, kInvalidArgument, kDeadlineExceeded, kResourceExhausted,
                          kUnavailable, kInternal}) {
    Requests(code);
  }
  Loads(true);
  Loads(false);
  for (const char* reason : kReasons) {
    refusals_.push_back(&Counter("aotiserve_refusals_total",
                                 "Valid requests that were not run, by reason.",
                                 {{"reason", reason}}));
  }
  for (const char* result : {"same", "different", "failed"}) {
    audits_.push_back(&Counter("aotiserve_audits_total",
                               "Requests that were run again alone, by result.",
                               {{"result", result}}));
  }
}

// The registry gives the same family for the same name, and the same series for the same labels.
prometheus::Counter& ModelMetrics::Counter(const char* name, const char* help,
                                           prometheus::Labels more) {
  more.insert(labels_.begin(), labels_.end());
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(more);
}

prometheus::Gauge& ModelMetrics::Gauge(const char* name, const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels_);
}

prometheus::Histogram& ModelMetrics::Histogram(const char* name, const char* help,
                                               const Buckets& buckets) {
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry_).Add(labels_,
                                                                                    buckets);
}

prometheus::Counter& ModelMetrics::Requests(absl::StatusCode code) {
  return Counter("aotiserve_requests_total",
                 "Inference requests that were answered, by gRPC status code.",
                 {{"code", absl::StatusCodeToString(code)}});
}

prometheus::Counter& ModelMetrics::Loads(bool succeeded) {
  return Counter("aotiserve_model_loads_total", "Attempts to load the model, by result.",
                 {{"result", succeeded ? "ok" : "failed"}});
}

std::set<int> ModelMetrics::workers() const {
  const MutexLock lock(mutex_);
  return workers_;
}

int64_t ModelMetrics::MeasureWorkers() const {
  int64_t bytes = 0;
  for (const int pid : workers()) bytes += ProportionalBytes(pid);
  return bytes;
}

MetricFamilies ModelMetrics::Collect() const {
  int64_t bytes = 0;
  for (const int pid : workers()) bytes += ResidentBytes(pid);
  worker_memory_.Set(static_cast<double>(bytes));
  return registry_.Collect();
}

Statistics ModelMetrics::statistics() const {
  const MutexLock lock(mutex_);
  return statistics_;
}

void ModelMetrics::OnLoadAttempt(bool succeeded) { Loads(succeeded).Increment(); }

void ModelMetrics::SetReady(bool ready) { ready_.Set(ready ? 1 : 0); }

void ModelMetrics::SetInstances(int count) { instances_.Set(count); }

void ModelMetrics::OnReply(absl::StatusCode code, absl::Duration took) {
  (code == absl::StatusCode::kOk ? requests_ok_ : Requests(code)).Increment();
  request_duration_.Observe(absl::ToDoubleSeconds(took));
  const MutexLock lock(mutex_);
  (code == absl::StatusCode::kOk ? statistics_.success : statistics_.failure).Add(took);
}

void ModelMetrics::OnCrash(bool lost_state) {
  crashes_.Increment();
  if (lost_state) state_resets_.Increment();
}

void ModelMetrics::OnRestart(absl::Duration took) {
  restarts_.Increment();
  restart_seconds_.Increment(absl::ToDoubleSeconds(took));
}

void ModelMetrics::OnTruncated(int64_t texts) {
  Counter("aotiserve_truncated_texts_total", "Texts that were cut to the model's length.")
      .Increment(static_cast<double>(texts));
}

void ModelMetrics::OnRetry() { retries_.Increment(); }

void ModelMetrics::OnAudit(AuditResult result, absl::Duration took) {
  audits_[static_cast<size_t>(result)]->Increment();
  audit_seconds_.Increment(absl::ToDoubleSeconds(took));
}

void ModelMetrics::AddWorker(int pid) {
  const MutexLock lock(mutex_);
  workers_.insert(pid);
}

void ModelMetrics::RemoveWorker(int pid) {
  const MutexLock lock(mutex_);
  workers_.erase(pid);
}

void ModelMetrics::SetQueueState(const QueueState& state) {
  queue_depth_.Set(static_cast<double>(state.queued));
  queue_bytes_.Set(static_cast<double>(state.queued_bytes));
  suspects_.Set(static_cast<double>(state.suspects));
  in_flight_.Set(static_cast<double>(state.in_flight));
  busy_instances_.Set(static_cast<double>(state.busy_instances));
}

void ModelMetrics::OnRefusal(Refusal why) { refusals_[static_cast<size_t>(why)]->Increment(); }

void ModelMetrics::OnDequeued(absl::Duration waited) {
  queue_duration_.Observe(absl::ToDoubleSeconds(waited));
  const MutexLock lock(mutex_);
  statistics_.queue.Add(waited);
}

void ModelMetrics::OnRun(const RunReport& run) {
  batch_size_.Observe(static_cast<double>(run.rows));
  execute_duration_.Observe(absl::ToDoubleSeconds(run.took));
  filler_rows_.Increment(static_cast<double>(run.filler_rows));
  input_bytes_.Increment(static_cast<double>(run.bytes));
  padding_bytes_.Increment(static_cast<double>(run.padding_bytes));
  const MutexLock lock(mutex_);
  statistics_.compute.Add(run.took, run.requests);
  ++statistics_.runs;
  if (run.rows <= kMostRowsListed) statistics_.runs_by_rows[run.rows].Add(run.took);
  statistics_.rows += run.rows;
  statistics_.last_run = absl::Now();
}

SequenceMetrics ModelMetrics::AddSequenceSeries() {
  SequenceMetrics series = {Gauge("aotiserve_sequences", "Sequences whose state is kept."),
                            Gauge("aotiserve_sequence_bytes", "The size of that state.")};
  for (const char* reason : {"ended", "expired", "evicted", "unloaded"}) {
    series.fates.push_back(&Counter("aotiserve_sequences_ended_total",
                                    "Sequences that are over, by reason.", {{"reason", reason}}));
  }
  return series;
}

void ModelMetrics::OnShadow(ShadowResult result) {
  std::call_once(has_shadow_series_, [&] {
    for (const char* name : {"same", "different", "failed", "skipped"}) {
      shadows_.push_back(&Counter("aotiserve_shadow_requests_total",
                                  "Copies of requests for this shadow, by result.",
                                  {{"result", name}}));
    }
  });
  shadows_[static_cast<size_t>(result)]->Increment();
}

void ModelMetrics::OnShadowDifference(double difference) {
  Histogram("aotiserve_shadow_difference",
            "The most that a number of the shadow's answer differs, as a fraction of its size.",
            {0, 1e-6, 1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 10})
      .Observe(difference);
}

void ModelMetrics::OnEvicted(int times) {
  Counter("aotiserve_model_evictions_total", "Times that the model was unloaded to make room.")
      .Increment(times);
}

void ModelMetrics::SetCountedMemory(int64_t bytes) {
  Gauge("aotiserve_model_memory_bytes", "What the model counts toward max_model_memory.")
      .Set(static_cast<double>(bytes));
}

}  // namespace aotiserve
