// Calls a function at a given time. All alarms share one thread.
#pragma once

#include <functional>

#include <absl/time/time.h>

namespace aotiserve {

// Thread-safe.
class Alarm {
 public:
  // `ring` must not block. It may set the alarm again.
  explicit Alarm(std::function<void()> ring) : ring_(std::move(ring)) {}
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() { Stop(); }

  // It rings once, at the earliest time that it has been set for since it last rang.
  void RingBy(absl::Time time);
  // It never rings again. This waits for a ring that is under way.
  void Stop();

 private:
  class Clock;

  const std::function<void()> ring_;
  absl::Time due_ = absl::InfiniteFuture();  // Both under the clock's lock.
  bool stopped_ = false;
};

}  // namespace aotiserve
