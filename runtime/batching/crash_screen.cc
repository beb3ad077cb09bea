#include "runtime/batching/crash_screen.h"

#include <algorithm>

#include <absl/hash/hash.h>

namespace aotiserve {
namespace {

// For each second that a crash has cost, the other requests get the model for this many.
constexpr int kPausePerLoss = 4;
constexpr absl::Duration kLongestPause = absl::Minutes(5);
constexpr absl::Duration kMemory = absl::Minutes(10);
constexpr size_t kMostCrashes = 64;
constexpr size_t kMostStreaks = 4096;
// After that many crashes and nothing else, every request of their sender is a suspect.
constexpr int kLongStreak = 4;
constexpr Interval kNoIntegers = {INT64_MAX, INT64_MIN};

}  // namespace

RequestTraits RequestTraits::Of(const Request& request) {
  RequestTraits traits = {.sender = absl::HashOf(request.caller.id, request.caller.connection)};
  for (const Tensor& input : request.inputs.tensors) {
    traits.digest = absl::HashOf(traits.digest, input.chars());
    traits.extremes.push_back(IsInteger(input.dtype) ? ExtremesOf(input) : kNoIntegers);
  }
  return traits;
}

// An error names a bound but not its input, so a request must pass the bound wherever the crashed
// one did. Without a bound, only the same bytes are known to be harmful.
bool CrashScreen::Crash::Resembles(const RequestTraits& other) const {
  bool has_bound = false;
  for (size_t i = 0; i < request.extremes.size(); ++i) {
    const bool was_above = request.extremes[i].max > safe_values.max;
    const bool was_below = request.extremes[i].min < safe_values.min;
    if (was_above && other.extremes[i].max <= safe_values.max) return false;
    if (was_below && other.extremes[i].min >= safe_values.min) return false;
    has_bound |= was_above || was_below;
  }
  return has_bound || other.digest == request.digest;
}

CrashScreen::Verdict CrashScreen::Screen(const RequestTraits& request) const {
  const auto streak = streaks_.find(request.sender);
  if (streak != streaks_.end() && streak->second.crashes >= kLongStreak) return Verdict::kWaits;
  Verdict verdict = Verdict::kClear;
  for (const Crash& crash : crashes_) {
    if (!crash.Resembles(request)) continue;
    verdict = std::max(verdict, crash.proven ? Verdict::kWaits : Verdict::kRunsAlone);
  }
  return verdict;
}

void CrashScreen::RecordCrash(const RequestTraits& request, Interval safe_values, bool proven,
                              absl::Time start) {
  const Crash crash = {request, safe_values, proven};
  std::erase_if(crashes_, [&](const Crash& old) {
    return (proven || !old.proven) && crash.Resembles(old.request);
  });
  if (crashes_.size() == kMostCrashes) crashes_.erase(crashes_.begin());
  crashes_.push_back(crash);

  if (streaks_.size() == kMostStreaks) streaks_.clear();
  Streak& streak = streaks_[request.sender];
  if (std::exchange(streak.last_start, start) != start || streak.crashes == 0) ++streak.crashes;
  last_start_ = start;
  if (proven) pause_ends_ = absl::InfiniteFuture();  // Until the restart has shown the cost.
}

bool CrashScreen::RecordHarmlessRun(const RequestTraits& request) {
  const auto streak = streaks_.extract(request.sender);
  const size_t disproved =
      std::erase_if(crashes_, [&](const Crash& crash) { return crash.Resembles(request); });
  return disproved > 0 || (streak && streak.mapped().crashes >= kLongStreak);
}

void CrashScreen::OnRestarted(absl::Time now) {
  if (pause_ends_ != absl::InfiniteFuture()) return;
  lost_ = now - last_start_;
  pause_ends_ = now + std::min(lost_ * kPausePerLoss, kLongestPause);
}

void CrashScreen::Expire(absl::Time now) {
  if (!crashes_.empty() && now - last_start_ > kMemory) *this = {};
}

// A pause is for the others' sake, so it ends once they have stayed away for as long as a crash
// would take from them.
absl::Time CrashScreen::ReleaseTime(absl::Time wanted_at) const {
  return std::min(pause_ends_, wanted_at + std::max(lost_, absl::Seconds(1)));
}

}  // namespace aotiserve
