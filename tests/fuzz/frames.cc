#include <absl/log/check.h>

#include "server/grpc/call_tracker.h"
#include "tests/fuzz/targets.h"
#include "tests/unit/queued_tasks.h"

namespace aotiserve::fuzz {

bool Frames(std::string_view bytes) {
  constexpr Limits kLimits = {.max_message_size = 4 << 20,
                              .max_queue_bytes = 0,
                              .max_concurrent_streams = 1,
                              .max_connections = 8,
                              .stall_timeout = absl::Seconds(2)};
  QueuedTasks tasks;
  const auto budget = std::make_shared<Budget>(kLimits, tasks.dispatch());
  std::optional<CallTracker> tracker;
  tracker.emplace(1, Caller(), budget, kLimits,
                  [&](StreamId id, const auto& why) { tracker->Drop(id, why); });
  CHECK(tracker->OnReceived(std::string(24, 'P')));
  tracker->TakeInput([](const auto& /*preface*/) {});

  bool valid = true;
  for (size_t step = 1; valid && !bytes.empty(); ++step) {
    const std::string_view chunk = bytes.substr(0, step * 7);
    bytes.remove_prefix(chunk.size());
    valid = tracker->OnReceived(chunk);
    if (step % 4 == 0) tracker->Tick();
    tasks.RunAll();
    while (tracker->HasInput()) {
      tracker->TakeInput([&](const CallTracker::Slice& slice) {
        FrameScanner frames;
        frames.Feed(
            slice.as_string_view(), [](auto header) { return FrameHeader::Read(header).length; },
            [](auto, bool) {});
        CHECK(!frames.mid_record());
        if (step % 3 == 0) tracker->OnSending(slice.as_string_view());
      });
    }
    tracker->TakeStatusFrames();
    if (step % 5 == 0) tracker->OnSent();
    const Budget::Totals totals = budget->totals();
    CHECK(Interval(0, totals.limits[Budget::kTransferBytes])
              .Contains(totals.held[Budget::kTransferBytes]));
  }
  const bool got_through = valid && tracker->requests() > 0;
  tracker.reset();
  CHECK(budget->totals().held == Budget::Amounts{});
  return got_through;
}

}  // namespace aotiserve::fuzz
