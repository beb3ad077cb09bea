#include "server/net/pace.h"

#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

constexpr int64_t kSlowBytesPerTick = 32 << 10;
constexpr int64_t kTrickleBytesPerTick = 1 << 10;

}  // namespace

void Pace::Tick(bool waiting, int64_t backlog_moved) {
  slow_ticks = waiting && moved < kSlowBytesPerTick
                   ? slow_ticks + static_cast<int>(backlog_moved < kSlowBytesPerTick)
                   : 0;
  silent_ticks = waiting && moved == 0
                     ? silent_ticks + static_cast<int>(backlog_moved < kTrickleBytesPerTick)
                     : 0;
  moved = 0;
  was_waiting = waiting;
}

absl::Status SilentFor(absl::Duration stall_timeout, bool of_request) {
  return absl::DeadlineExceededError(
      absl::StrCat(of_request ? "none of its request arrived" : "none of its reply was read",
                   " for the stall_timeout of ", absl::FormatDuration(stall_timeout)));
}

}  // namespace aotiserve
