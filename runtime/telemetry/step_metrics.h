// The counters and histograms that a Python step declares.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include <prometheus/registry.h>

#include "config/manifest.h"

namespace aotiserve {

// Thread-safe.
class StepMetrics {
 public:
  explicit StepMetrics(const ModelConfig& step);

  size_t size() const { return series_.size(); }
  // Adds to the counter, or observes in the histogram, at that position of the step's `metrics`.
  void Record(size_t position, double value);
  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  prometheus::Registry registry_;
  std::vector<std::variant<prometheus::Counter*, prometheus::Histogram*>> series_;
};

}  // namespace aotiserve
