// Learns from a model's crashes which requests may crash it again. Those are suspects. A suspect is
// never refused, only made to run alone and to wait its turn, so a wrong guess costs only time.
// docs/failures.md gives the rules. It reads no clock. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/batching/request.h"

namespace aotiserve {

// What a rule can look at.
struct RequestTraits {
  struct Integers {
    Interval extremes;
    bool has_zero = false;
  };

  static RequestTraits Of(const Request& request);

  CallerId caller = 0;
  size_t digest = 0;                            // Of its bytes.
  std::vector<std::optional<Integers>> inputs;  // Nothing for one that holds no integers.
};

class CrashScreen {
 public:
  bool HasRules() const { return !rules_.empty(); }
  // How many rules a request matches. It is a suspect if it matches any.
  int Suspicion(const RequestTraits& request) const;

  // A crash has named `safe_values`, and this request was in the batch.
  void LearnBound(const RequestTraits& request, Interval safe_values, absl::Time now);
  // This request was in a batch that crashed, and has left before it could run alone.
  void LearnUncleared(const RequestTraits& request);
  // This request has crashed the model alone, in a run that began at `start`.
  void LearnCulprit(const RequestTraits& request, Interval safe_values, absl::Time start);
  // The model can run again after that crash.
  void OnRestarted(absl::Time now);
  // A suspect has run without harm. Gives whether that has disproved a rule.
  bool Acquit(const RequestTraits& request);
  // Drops every rule, if the last crash was long ago.
  void Forget(absl::Time now);

  // When a suspect may run. `wanted_at` is the last time that other requests wanted the model.
  absl::Time ReleaseTime(const RequestTraits& suspect, absl::Time wanted_at) const;

 private:
  struct Rule {
    enum class Kind : uint8_t { kValues, kBytes, kCaller };

    bool Matches(const RequestTraits& request) const;

    Kind kind;
    uint64_t subject;  // The input's position, the digest or the caller.
    Interval values;   // Either open at one end, or only zero.
    int acquittals_needed = 1;
    bool matches_last_culprit = false;
  };

  void Add(const Rule& rule);

  std::vector<Rule> rules_;
  absl::Time last_crash_ = absl::InfinitePast();
  absl::Time last_culprit_ = absl::InfinitePast();  // When its run began.
  absl::Duration lost_;                             // From then until the model could run again.
  absl::Time pause_ends_ = absl::InfinitePast();
  bool pauses_all_ = false;  // Not only the suspects that resemble the last culprit.
};

}  // namespace aotiserve
