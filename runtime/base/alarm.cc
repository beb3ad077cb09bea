#include "runtime/base/alarm.h"

#include <set>
#include <thread>
#include <utility>

#include <absl/base/no_destructor.h>

#include "runtime/base/clock.h"
#include "runtime/base/mutex.h"

namespace aotiserve {

class Alarm::Clock {
 public:
  static Clock& Get() {
    static absl::NoDestructor<Clock> clock;
    return *clock;
  }

  Clock() {
    std::thread([this] {
      for (;;) AwaitNext().ring_();
    }).detach();
  }

  void Set(Alarm& alarm, absl::Time time) {
    {
      const MutexLock lock(mutex_);
      if (alarm.stopped_ || time >= alarm.due_) return;
      set_.erase({std::exchange(alarm.due_, time), &alarm});
      set_.emplace(time, &alarm);
      if (set_.begin()->second != &alarm) return;
    }
    changed_.NotifyOne();
  }

  void Stop(Alarm& alarm) {
    const MutexLock lock(mutex_);
    alarm.stopped_ = true;
    set_.erase({alarm.due_, &alarm});
    while (ringing_ == &alarm) rung_.Wait(mutex_);
  }

 private:
  Alarm& AwaitNext() {
    const MutexLock lock(mutex_);
    ringing_ = nullptr;
    rung_.NotifyAll();
    for (;;) {
      const absl::Duration left =
          set_.empty() ? absl::InfiniteDuration() : set_.begin()->first - MonotonicNow();
      if (left <= absl::ZeroDuration()) break;
      changed_.WaitFor(mutex_, absl::ToChronoNanoseconds(std::min(left, absl::Hours(1))));
    }
    ringing_ = set_.extract(set_.begin()).value().second;
    ringing_->due_ = absl::InfiniteFuture();
    return *ringing_;
  }

  Mutex mutex_;
  std::set<std::pair<absl::Time, Alarm*>> set_ ABSL_GUARDED_BY(mutex_);
  Alarm* ringing_ ABSL_GUARDED_BY(mutex_) = nullptr;
  Condition changed_;
  Condition rung_;
};

void Alarm::RingBy(absl::Time time) { Clock::Get().Set(*this, time); }

void Alarm::Stop() { Clock::Get().Stop(*this); }

}  // namespace aotiserve
