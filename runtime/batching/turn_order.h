// Decides which model uses the CPU next. A turn is one batch of one model. This owns no thread and
// reads no clock, so a test can replay any schedule. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <variant>

#include <absl/time/time.h>

namespace aotiserve {

// While a core is free, the model that has used the least goes next. A run cannot be interrupted,
// so a turn that lasts far longer than a model's own does not hold that model up. Nor does a model
// wait for its own turns, since its `instances` ask for that many at once.
class TurnOrder {
 public:
  using Id = uint64_t;

  // One model's account.
  struct Share {
    int cores = 1;  // That a turn keeps busy. With 0, its turns never wait.
    absl::Duration used;
    absl::Duration last_turn;
  };

  explicit TurnOrder(int cores) : cores_(cores) {}

  // `share` must last until the turn has ended.
  Id Add(Share& share);
  // The turn that starts now, or the time at which to ask again if none ends before.
  std::variant<Id, absl::Time> Next(absl::Time now);
  // A turn that found no batch, or only restarted a worker, says nothing of the model's needs.
  void End(Id turn, absl::Time now, bool ran_batch = true);

 private:
  struct Running {
    Share* share;
    int cores;
    absl::Time start;
  };

  // `now` if a turn of `share` may start, and else when that may change.
  absl::Time NextChance(const Share& share, bool is_first, absl::Time now) const;

  const int cores_;
  std::map<std::pair<absl::Duration, Id>, Share*> waiting_;  // By what each had used.
  std::map<Id, Running> running_;
  absl::Duration level_;  // What the busy models have used. An idle one saves nothing up.
  Id first_ = UINT64_MAX;
  absl::Time first_since_;
  Id next_id_ = 0;
};

}  // namespace aotiserve
