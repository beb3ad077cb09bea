// Remembers a model's recent crashes. A request that resembles one is a suspect. It is never
// refused for that, only made to run alone and to wait, so a wrong guess costs only time.
// It reads no clock. Not thread-safe.
#pragma once

#include <cstdint>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "runtime/request/request.h"

namespace aotiserve {

// What the screen looks at.
struct RequestTraits {
  static RequestTraits Of(const Request& request);

  size_t sender = 0;               // Its caller and its connection, since a caller may be a proxy.
  size_t digest = 0;               // Of its bytes.
  std::vector<Interval> extremes;  // Of each input. Empty for one that holds no integers.
};

class CrashScreen {
 public:
  enum class Verdict : uint8_t {
    kClear,
    kRunsAlone,  // It resembles a request that was in a batch that crashed.
    kWaits,      // It resembles one that crashed alone, so it also waits until ReleaseTime.
  };

  bool empty() const { return crashes_.empty(); }
  Verdict Screen(const RequestTraits& request) const;

  // `request` was in a run that began at `start` and crashed. It is `proven` if it was alone there.
  void RecordCrash(const RequestTraits& request, Interval safe_values, bool proven,
                   absl::Time start);
  // Forgets the crashes that it resembles. Gives whether a verdict may have changed.
  bool RecordHarmlessRun(const RequestTraits& request);
  // The model can run again after a crash.
  void OnRestarted(absl::Time now);
  // Forgets every crash, if the last was long ago.
  void Expire(absl::Time now);

  // `wanted_at` is the last time that other requests wanted the model.
  absl::Time ReleaseTime(absl::Time wanted_at) const;

 private:
  struct Crash {
    bool Resembles(const RequestTraits& other) const;

    RequestTraits request;
    Interval safe_values;
    bool proven;
  };
  // A sender's crashes since its last harmless run.
  struct Streak {
    int crashes = 0;
    absl::Time last_start;
  };

  std::vector<Crash> crashes_;
  absl::flat_hash_map<size_t, Streak> streaks_;
  absl::Time last_start_ = absl::InfinitePast();
  absl::Duration lost_;  // From then until the model could run again.
  absl::Time pause_ends_ = absl::InfinitePast();
};

}  // namespace aotiserve
