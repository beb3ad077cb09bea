#include "server/net/event_loop.h"

#include <boost/asio/defer.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <map>
#include <thread>
#include <vector>

#include "runtime/base/mutex.h"

namespace aotiserve {
namespace {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;
using Task = EventLoop::Task;

thread_local EventLoop* own_loop = nullptr;
thread_local std::deque<Task> follow_ups;

// Tasks that keep posting each other give way to the other work after both of these.
constexpr int kFollowUpsInATurn = 16;
constexpr std::chrono::milliseconds kTurn(1);

void RunFollowUps() {
  const Clock::time_point end_of_turn = Clock::now() + kTurn;
  for (int ran = 0; !follow_ups.empty(); ++ran) {
    if (ran >= kFollowUpsInATurn && Clock::now() > end_of_turn) {
      return own_loop->PostLast(
          [rest = std::exchange(follow_ups, {})]() mutable { follow_ups.swap(rest); });
    }
    Task next = std::move(follow_ups.front());
    follow_ups.pop_front();
    next();
  }
}

// An Asio handler that runs `task`, and then whatever that has posted.
auto WithFollowUps(Task task) {
  return [task = std::move(task)](const auto&... /*error*/) mutable {
    std::exchange(task, nullptr)();
    RunFollowUps();
  };
}

}  // namespace

// Nearly every timer is a call's deadline, and is cancelled. An Asio timer for each would wake a
// thread when it is, so they all share one.
struct EventLoop::State {
  void SetAlarm() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (timers.empty() || timers.begin()->first.first >= alarm_at) return;
    alarm_at = timers.begin()->first.first;
    alarm.expires_at(Clock::time_point(Clock::duration(alarm_at)));
    alarm.async_wait([this](boost::system::error_code replaced) {
      if (!replaced) PostDueTimers();
    });
  }

  void PostDueTimers() {
    const MutexLock lock(mutex);
    const int64_t now = Clock::now().time_since_epoch().count();
    while (!timers.empty() && timers.begin()->first.first <= now) {
      asio::post(context, WithFollowUps(std::move(timers.extract(timers.begin()).mapped())));
    }
    alarm_at = INT64_MAX;
    SetAlarm();
  }

  asio::io_context context;
  asio::executor_work_guard<asio::io_context::executor_type> busy{context.get_executor()};
  Mutex mutex;
  std::map<TimerId, Task> timers ABSL_GUARDED_BY(mutex);  // By time, then by a serial number.
  int64_t next_serial ABSL_GUARDED_BY(mutex) = 0;
  asio::steady_timer alarm ABSL_GUARDED_BY(mutex){context};
  int64_t alarm_at ABSL_GUARDED_BY(mutex) = INT64_MAX;
  std::vector<std::jthread> threads;
};

EventLoop::EventLoop(int threads) : state_(std::make_unique<State>()) {
  for (int i = 0; i < threads; ++i) {
    state_->threads.emplace_back([this] {
      own_loop = this;
      state_->context.run();
    });
  }
}

EventLoop::~EventLoop() {
  state_->context.stop();
  state_->threads.clear();
}

void EventLoop::Post(Task task) {
  if (!IsOwnThread()) return PostLast(std::move(task));
  follow_ups.push_back(std::move(task));
}

void EventLoop::PostLast(Task task) { asio::post(state_->context, WithFollowUps(std::move(task))); }

void EventLoop::Defer(Task task) { asio::defer(state_->context, WithFollowUps(std::move(task))); }

EventLoop::TimerId EventLoop::PostAfter(std::chrono::nanoseconds delay, Task task) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point due = now + std::min(delay, Clock::time_point::max() - now);
  const MutexLock lock(state_->mutex);
  const TimerId timer = {due.time_since_epoch().count(), state_->next_serial++};
  state_->timers[timer] = std::move(task);
  state_->SetAlarm();
  return timer;
}

bool EventLoop::Cancel(TimerId timer) {
  std::map<TimerId, Task>::node_type cancelled;  // Its destructor may post.
  const MutexLock lock(state_->mutex);
  cancelled = state_->timers.extract(timer);
  return !cancelled.empty();
}

bool EventLoop::IsOwnThread() const { return own_loop == this; }

struct EventLoop::Descriptor::State {
  asio::posix::basic_stream_descriptor<asio::io_context::executor_type> descriptor;
};

EventLoop::Descriptor::Descriptor(EventLoop& loop, int fd)
    : state_(new State{{loop.state_->context, fd}}) {}

EventLoop::Descriptor::~Descriptor() = default;

int EventLoop::Descriptor::get() const { return state_->descriptor.native_handle(); }

void EventLoop::Descriptor::WhenReadable(Task task) {
  state_->descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                                WithFollowUps(std::move(task)));
}

void EventLoop::Descriptor::WhenWritable(Task task) {
  state_->descriptor.async_wait(asio::posix::descriptor_base::wait_write,
                                WithFollowUps(std::move(task)));
}

void EventLoop::Descriptor::Close() {
  boost::system::error_code ignored;
  std::ignore = state_->descriptor.close(ignored);
}

}  // namespace aotiserve
