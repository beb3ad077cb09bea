// Bounds the rate of one kind of log line, so that no client can flood the log.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

namespace aotiserve {

// Lets five lines through at once, and then one every 10 s. Not thread-safe.
class Throttle {
 public:
  // Nothing if this line is to be left out, and else what to append to it.
  std::optional<std::string> Admit(absl::Time now) {
    if (paid_until_ > now + (kBurst - 1) * kInterval) {
      ++left_out_;
      return std::nullopt;
    }
    paid_until_ = std::max(paid_until_, now) + kInterval;
    if (left_out_ == 0) return "";
    return absl::StrCat(" (", std::exchange(left_out_, 0), " such lines were left out)");
  }

 private:
  static constexpr int kBurst = 5;
  static constexpr absl::Duration kInterval = absl::Seconds(10);

  absl::Time paid_until_ = absl::InfinitePast();
  int64_t left_out_ = 0;
};

}  // namespace aotiserve
