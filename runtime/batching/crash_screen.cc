#include "runtime/batching/crash_screen.h"

#include <algorithm>

#include <absl/hash/hash.h>

namespace aotiserve {
namespace {

// For each second that a crash has cost, the other requests get the model for this many.
constexpr int kPausePerLoss = 4;
constexpr absl::Duration kLongestPause = absl::Minutes(5);
constexpr absl::Duration kMemory = absl::Minutes(10);
// A caller may send good requests between its bad ones.
constexpr int kAcquittalsOfACaller = 8;
constexpr size_t kMostRules = 64;

}  // namespace

RequestTraits RequestTraits::Of(const Request& request) {
  RequestTraits traits = {.caller = request.caller};
  for (const Tensor& input : request.inputs.tensors) {
    traits.digest = absl::HashOf(traits.digest, input.chars());
    std::optional<Integers>& integers = traits.inputs.emplace_back();
    if (!IsInteger(input.dtype) || input.size() == 0) continue;
    integers = Integers{ExtremesOf(input)};
    for (size_t i = 0; integers->extremes.Contains(0) && !integers->has_zero && i < input.size();
         ++i) {
      integers->has_zero = input.IntegerAt(i) == 0;
    }
  }
  return traits;
}

bool CrashScreen::Rule::Matches(const RequestTraits& request) const {
  if (kind == Kind::kBytes) return request.digest == subject;
  if (kind == Kind::kCaller) return request.caller == subject;
  const std::optional<RequestTraits::Integers>& input = request.inputs[subject];
  if (!input) return false;
  if (values == Interval{0, 0}) return input->has_zero;
  return values.Contains(input->extremes.min) || values.Contains(input->extremes.max);
}

int CrashScreen::Suspicion(const RequestTraits& request) const {
  return static_cast<int>(
      std::ranges::count_if(rules_, [&](const Rule& rule) { return rule.Matches(request); }));
}

void CrashScreen::Add(const Rule& rule) {
  const auto is_same = [&](const Rule& known) {
    return known.kind == rule.kind && known.subject == rule.subject && known.values == rule.values;
  };
  if (std::ranges::any_of(rules_, is_same)) return;
  if (rules_.size() == kMostRules) {
    const auto bytes = std::ranges::find(rules_, Rule::Kind::kBytes, &Rule::kind);
    rules_.erase(bytes != rules_.end() ? bytes : rules_.begin());
  }
  rules_.push_back(rule);
}

// The error does not say which input it is about, so each that is outside the bound gets a rule.
void CrashScreen::LearnBound(const RequestTraits& request, Interval safe_values, absl::Time now) {
  last_crash_ = now;
  std::vector<Interval> unsafe;
  if (safe_values.max < INT64_MAX) unsafe.push_back({safe_values.max + 1, INT64_MAX});
  if (safe_values.min > 0) unsafe.push_back({0, 0});
  if (safe_values.min == 0) {  // A negative index may count from the end.
    unsafe.insert(unsafe.end(), {{INT64_MIN, -1}, {INT64_MIN, -safe_values.max - 2}});
  }
  for (size_t input = 0; input < request.inputs.size(); ++input) {
    for (const Interval values : unsafe) {
      if (const Rule rule = {Rule::Kind::kValues, input, values}; rule.Matches(request)) Add(rule);
    }
  }
}

// Otherwise a caller whose deadline is shorter than a restart would never be found out.
void CrashScreen::LearnUncleared(const RequestTraits& request) {
  if (Suspicion(request) > 0) return;
  Add({Rule::Kind::kCaller, request.caller, {}, kAcquittalsOfACaller});
  Add({Rule::Kind::kBytes, request.digest});
}

void CrashScreen::LearnCulprit(const RequestTraits& request, Interval safe_values,
                               absl::Time start) {
  const bool was_suspect = std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.kind != Rule::Kind::kCaller && rule.Matches(request);
  });
  LearnBound(request, safe_values, start);
  // Guesses would slow many good requests, which one stray crash is not worth.
  if (!was_suspect && start - last_culprit_ < kMemory) {
    Add({Rule::Kind::kCaller, request.caller, {}, kAcquittalsOfACaller});
    for (size_t input = 0; input < request.inputs.size(); ++input) {
      if (!request.inputs[input]) continue;
      const auto [least, greatest] = request.inputs[input]->extremes;
      Add({Rule::Kind::kValues, input, {greatest, INT64_MAX}});
      Add({Rule::Kind::kValues, input, {INT64_MIN, least}});
    }
  }
  for (Rule& rule : rules_) {
    rule.matches_last_culprit = rule.Matches(request);
    if (rule.matches_last_culprit && rule.kind == Rule::Kind::kCaller) {
      rule.acquittals_needed = kAcquittalsOfACaller;
    }
  }
  Add({Rule::Kind::kBytes, request.digest});
  pauses_all_ = start < pause_ends_;
  last_culprit_ = start;
  pause_ends_ = absl::InfiniteFuture();
}

void CrashScreen::OnRestarted(absl::Time now) {
  if (pause_ends_ != absl::InfiniteFuture()) return;
  lost_ = now - last_culprit_;
  // A crash in the middle of a pause has to make up for that pause too.
  pause_ends_ = now + std::min(lost_ * kPausePerLoss * (pauses_all_ ? 2 : 1), kLongestPause);
}

bool CrashScreen::Acquit(const RequestTraits& request) {
  for (Rule& rule : rules_) rule.acquittals_needed -= static_cast<int>(rule.Matches(request));
  return std::erase_if(rules_, [](const Rule& rule) { return rule.acquittals_needed == 0; }) > 0;
}

void CrashScreen::Forget(absl::Time now) {
  if (now - last_crash_ > kMemory) rules_.clear();
}

absl::Time CrashScreen::ReleaseTime(const RequestTraits& suspect, absl::Time wanted_at) const {
  const bool resembles = std::ranges::all_of(rules_, [&](const Rule& rule) {
    return !rule.matches_last_culprit || rule.Matches(suspect);
  });
  if (!resembles && !pauses_all_) return absl::InfinitePast();
  return std::min(pause_ends_, wanted_at + std::max(lost_, absl::Seconds(1)));
}

}  // namespace aotiserve
