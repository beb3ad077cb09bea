#include "runtime/tuning/search.h"

#include <algorithm>

#include <absl/status/status_macros.h>

namespace aotiserve {
namespace {

// Plainer settings are tried first, and a later one must win by more than the usual noise.
constexpr double kClearGain = 1.03;
constexpr int kMostGpuInstances = 4;

class Searcher {
 public:
  Searcher(const SearchSpace& space, const Measure& measure) : space_(space), measure_(measure) {}

  SearchResult Run() && {
    TryInstances();
    TryBatchSizes();
    TryDelays();
    return std::move(found_);
  }

 private:
  void TryInstances() {
    const int usual = space_.cores > 0 ? space_.cores : kMostGpuInstances;
    const int most = space_.one_instance ? 1 : std::min(usual, kMostInstances);
    const int64_t rows = space_.batch_sizes.max;
    Try({1, space_.cores, rows});
    if (space_.cores > 1) Try({1, 1, rows});  // A small model only loses by more threads.
    for (int instances = 2; instances / 2 < most; instances *= 2) {
      const int count = std::min(instances, most);
      Try({count, space_.cores / count, rows});
    }
  }

  void TryBatchSizes() {
    Settings settings = Best().settings;
    const int64_t least = std::max(space_.batch_sizes.min, space_.request_rows);
    while (settings.max_batch_size > least) {
      settings.max_batch_size = std::max(settings.max_batch_size / 2, least);
      Try(settings);
    }
  }

  void TryDelays() {
    const Trial best = Best();
    if (!best.result.ok() || best.settings.max_batch_size < 2 * space_.request_rows) return;
    for (const int fraction : {8, 2}) {
      Settings settings = best.settings;
      settings.max_delay = absl::Ceil(best.result->p50 / fraction, absl::Microseconds(100));
      Try(settings);
    }
  }

  void Try(const Settings& settings) {
    if (std::ranges::count(found_.trials, settings, &Trial::settings) > 0) return;
    found_.trials.push_back({settings, MeasureWithinLimit(settings)});
    if (Beats(found_.trials.back(), Best())) found_.best = found_.trials.size() - 1;
  }

  absl::StatusOr<Measurement> MeasureWithinLimit(const Settings& settings) const {
    // Each instance finds a full batch waiting when it finishes one.
    const int64_t in_a_batch = std::max<int64_t>(settings.max_batch_size / space_.request_rows, 1);
    auto callers =
        static_cast<int>(std::min(2 * in_a_batch * settings.instances, space_.most_callers));
    for (;;) {
      ASSIGN_OR_RETURN(const Measurement measured, measure_(settings, callers));
      if (measured.p99 <= space_.p99_limit || callers == 1) return measured;
      // Latency grows about as the callers do.
      const double share = 0.9 * absl::FDivDuration(space_.p99_limit, measured.p99);
      callers = std::max(static_cast<int>(callers * share), 1);
    }
  }

  bool Beats(const Trial& trial, const Trial& best) const {
    if (!trial.result.ok() || !best.result.ok()) return trial.result.ok();
    if (std::max(trial.result->p99, best.result->p99) > space_.p99_limit) {
      return trial.result->p99 < best.result->p99;
    }
    return trial.result->requests_per_second > kClearGain * best.result->requests_per_second;
  }

  const Trial& Best() const { return found_.trials[found_.best]; }

  const SearchSpace& space_;
  const Measure& measure_;
  SearchResult found_;
};

}  // namespace

SearchResult Search(const SearchSpace& space, const Measure& measure) {
  return Searcher(space, measure).Run();
}

}  // namespace aotiserve
