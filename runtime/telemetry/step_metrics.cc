#include "runtime/telemetry/step_metrics.h"

#include <absl/strings/str_cat.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>

namespace aotiserve {

StepMetrics::StepMetrics(const ModelConfig& step) {
  const prometheus::Labels labels = {{"model", step.name}, {"version", absl::StrCat(step.version)}};
  for (const MetricConfig& metric : std::get<PythonConfig>(step.kind).metrics) {
    const auto family = [&](auto builder) -> auto& {
      return builder.Name("aotiserve_step_" + metric.name).Help(metric.help).Register(registry_);
    };
    if (metric.buckets.empty()) {
      series_.emplace_back(&family(prometheus::BuildCounter()).Add(labels));
    } else {
      series_.emplace_back(&family(prometheus::BuildHistogram()).Add(labels, metric.buckets));
    }
  }
}

void StepMetrics::Record(size_t position, double value) {
  if (auto* const* counter = std::get_if<prometheus::Counter*>(&series_[position])) {
    (*counter)->Increment(value);
  } else {
    std::get<prometheus::Histogram*>(series_[position])->Observe(value);
  }
}

}  // namespace aotiserve
