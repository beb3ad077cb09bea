#include "runtime/telemetry/receipt.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

namespace aotiserve {

void ComputeClock::Add(absl::Time start, absl::Time end) {
  const int64_t until = absl::ToUnixNanos(end);
  const int64_t from = std::max(absl::ToUnixNanos(start), counted_until_.exchange(until));
  total_ += std::max<int64_t>(until - from, 0);
}

std::string Receipt::ServerTiming() const {
  std::string text;
  const auto add = [&](const char* name, absl::Duration time) {
    const int64_t micros = absl::ToInt64Microseconds(time);
    absl::StrAppend(&text, name, micros / 1000, ".", absl::Dec(micros % 1000, absl::kZeroPad3));
  };
  add("queue;dur=", queue);
  add(", compute;dur=", compute);
  if (load > absl::ZeroDuration()) add(", load;dur=", load);
  return text;
}

}  // namespace aotiserve
