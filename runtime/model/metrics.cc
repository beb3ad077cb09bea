#include "runtime/model/metrics.h"

#include <absl/strings/str_cat.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

namespace aotiserve {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

Buckets Seconds() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
          0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30};
}

Buckets Rows() { return {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}; }

// The registry gives the same family for the same name.
auto& Family(auto builder, prometheus::Registry& registry, const char* name, const char* help) {
  return builder.Name(name).Help(help).Register(registry);
}

}  // namespace

ModelMetrics::ModelMetrics(prometheus::Registry& registry, const ModelConfig& model)
    : registry_(registry),
      labels_{{"model", model.name}, {"version", absl::StrCat(model.version)}},
      requests_ok_(Requests(absl::StatusCode::kOk)),
      request_duration_(Family(prometheus::BuildHistogram(), registry,
                               "aotiserve_request_duration_seconds",
                               "Time from a request's arrival to its result.")
                            .Add(labels_, Seconds())),
      queue_duration_(Family(prometheus::BuildHistogram(), registry,
                             "aotiserve_queue_duration_seconds",
                             "Time from a request's arrival to the start of its batch.")
                          .Add(labels_, Seconds())),
      execute_duration_(Family(prometheus::BuildHistogram(), registry,
                               "aotiserve_execute_duration_seconds",
                               "Time of one run of the model, with its copies in and out.")
                            .Add(labels_, Seconds())),
      batch_size_(Family(prometheus::BuildHistogram(), registry, "aotiserve_batch_size",
                         "Rows in one run of the model.")
                      .Add(labels_, Rows())),
      queue_depth_(Family(prometheus::BuildGauge(), registry, "aotiserve_queue_depth",
                          "Requests that wait for a batch.")
                       .Add(labels_)),
      ready_(Family(prometheus::BuildGauge(), registry, "aotiserve_model_ready",
                    "1 while the model accepts requests.")
                 .Add(labels_)) {
  // A counter that first appears at 1 hides that event from rate().
  using enum absl::StatusCode;
  for (const auto code : {kInvalidArgument, kResourceExhausted, kUnavailable, kInternal}) {
    Requests(code);
  }
}

prometheus::Counter& ModelMetrics::Requests(absl::StatusCode code) {
  prometheus::Labels labels = labels_;
  labels["code"] = absl::StatusCodeToString(code);
  return Family(prometheus::BuildCounter(), registry_, "aotiserve_requests_total",
                "Inference requests that were answered, by gRPC status code.")
      .Add(labels);
}

void ModelMetrics::SetReady(bool ready) { ready_.Set(ready ? 1 : 0); }

void ModelMetrics::OnReply(absl::StatusCode code, absl::Duration took) {
  (code == absl::StatusCode::kOk ? requests_ok_ : Requests(code)).Increment();
  request_duration_.Observe(absl::ToDoubleSeconds(took));
}

void ModelMetrics::OnQueueDepth(int64_t requests) {
  queue_depth_.Set(static_cast<double>(requests));
}

void ModelMetrics::OnDequeued(absl::Duration waited) {
  queue_duration_.Observe(absl::ToDoubleSeconds(waited));
}

void ModelMetrics::OnRun(int64_t rows, absl::Duration took) {
  batch_size_.Observe(static_cast<double>(rows));
  execute_duration_.Observe(absl::ToDoubleSeconds(took));
}

}  // namespace aotiserve
