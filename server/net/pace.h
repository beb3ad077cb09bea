// Tells when a client has stalled. docs/limits.md defines that.
#pragma once

#include <cstdint>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace aotiserve {

// Counts the ticks for which the server has waited for one flow of bytes.
struct Pace {
  static constexpr absl::Duration kTick = absl::Milliseconds(500);

  // A flow that is waiting its turn behind others is not at fault. `backlog_moved` is what the
  // connection has moved of the flows that were already waiting at the last tick.
  void Tick(bool waiting, int64_t backlog_moved = 0);
  bool IsStalled() const { return slow_ticks >= 3; }
  bool IsSilentFor(absl::Duration time) const { return silent_ticks * kTick > time; }

  int64_t moved = 0;  // In bytes, since the last tick.
  bool was_waiting = false;
  int slow_ticks = 0;
  int silent_ticks = 0;
};

// Why a call whose request or reply has been silent for the stall_timeout is dropped.
absl::Status SilentFor(absl::Duration stall_timeout, bool of_request);

}  // namespace aotiserve
