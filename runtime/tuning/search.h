// Looks for the settings under which a model answers the most requests. It runs nothing itself.
#pragma once

#include <functional>
#include <vector>

#include "runtime/tuning/callers.h"

namespace aotiserve {

struct Settings {
  int instances = 1;
  int threads = 0;  // 0 on a GPU.
  int64_t max_batch_size = 1;
  absl::Duration max_delay;

  bool operator==(const Settings&) const = default;
};

struct SearchSpace {
  int cores = 0;  // 0 on a GPU.
  bool one_instance = false;
  int64_t request_rows = 1;
  Interval batch_sizes = {1, 1};
  int64_t most_callers = 1024;
  absl::Duration p99_limit = absl::InfiniteDuration();
};

struct Trial {
  Settings settings;
  // With the most callers that kept within the limit, or else with one.
  absl::StatusOr<Measurement> result;
};

struct SearchResult {
  std::vector<Trial> trials;
  size_t best = 0;  // It has failed only if they all have, and likewise for missing the limit.
};

using Measure = std::function<absl::StatusOr<Measurement>(const Settings&, int callers)>;

// Settles the instances and threads, then the batch size, and then the delay.
SearchResult Search(const SearchSpace& space, const Measure& measure);

}  // namespace aotiserve
