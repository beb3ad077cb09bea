// Where the time of a request went.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include <absl/time/time.h>

namespace aotiserve {

// How long a request was being run. Its parts and steps may run side by side, and count once then.
class ComputeClock {
 public:
  void Add(absl::Time start, absl::Time end);  // Thread-safe.
  absl::Duration total() const { return absl::Nanoseconds(total_.load()); }

 private:
  std::atomic<int64_t> total_ = 0;
  std::atomic<int64_t> counted_until_ = 0;
};

// Which version a request went to, and where its time went.
struct Receipt {
  int64_t version = 0;  // 0 if it reached no model.
  absl::Duration load;  // Spent waiting for the model to load.
  absl::Duration queue;
  absl::Duration compute;

  absl::Duration Total() const { return load + queue + compute; }
  std::string ServerTiming() const;  // The value of that header.
};

}  // namespace aotiserve
