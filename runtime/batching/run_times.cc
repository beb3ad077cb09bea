#include "runtime/batching/run_times.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>

namespace aotiserve {
namespace {

// A class that looks too slow is avoided, and so is never corrected. It is forgotten instead.
constexpr int64_t kRunsRemembered = 256;

int HalfOctave(int64_t size) {
  return static_cast<int>(std::lround(2 * std::log2(std::max<int64_t>(size, 1))));
}

std::pair<int, int> ClassOf(RunSize size) {
  return {HalfOctave(size.rows), HalfOctave(size.row_bytes)};
}

double WorkOf(RunSize size) {
  return static_cast<double>(size.rows) * static_cast<double>(std::max<int64_t>(size.row_bytes, 1));
}

// Time grows with the work on a CPU, and hardly at all on a GPU. Take the middle within a factor of
// two, which lets batches grow until they are measured, and the cautious side beyond it.
double Growth(double work_ratio) {
  if (work_ratio > 2) return work_ratio / std::numbers::sqrt2;
  return work_ratio < 0.5 ? work_ratio * std::numbers::sqrt2 : std::sqrt(work_ratio);
}

}  // namespace

void RunTimes::Record(RunSize size, absl::Duration took) {
  const auto [entry, is_cold] = classes_.try_emplace(ClassOf(size));
  auto& [samples, last_run] = entry->second;
  last_run = ++runs_;
  if (samples.size() == kSamples) samples.erase(samples.begin());
  if (!is_cold) samples.push_back({WorkOf(size), took});
  if (runs_ % kRunsRemembered != 0) return;
  for (auto& [key, other] : classes_) {
    if (runs_ - other.last_run >= kRunsRemembered) other.samples.clear();
  }
}

bool RunTimes::IsMeasured(RunSize size) const {
  const auto own = classes_.find(ClassOf(size));
  return own != classes_.end() && own->second.samples.size() == kSamples;
}

absl::Duration RunTimes::Predict(RunSize size, double most_growth) const {
  const std::pair<int, int> wanted = ClassOf(size);
  const auto distance = [&](const auto& entry) {
    const auto& [key, known] = entry;
    return known.samples.empty()
               ? INT_MAX
               : std::abs(key.first - wanted.first) + std::abs(key.second - wanted.second);
  };
  auto nearest = classes_.find(wanted);
  if (nearest == classes_.end() || nearest->second.samples.empty()) {
    nearest = std::ranges::min_element(classes_, {}, distance);
  }
  if (nearest == classes_.end() || nearest->second.samples.empty()) return absl::ZeroDuration();

  absl::InlinedVector<absl::Duration, kSamples> times;
  for (const Sample& sample : nearest->second.samples) {
    times.push_back(sample.took * std::min(Growth(WorkOf(size) / sample.work), most_growth));
  }
  const auto median = times.begin() + (times.size() - 1) / 2;
  std::ranges::nth_element(times, median);
  return *median;
}

}  // namespace aotiserve
