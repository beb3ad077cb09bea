// A fixed number of threads that run tasks: at once, after a time, or when a descriptor is ready.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>

#include <absl/functional/any_invocable.h>

namespace aotiserve {

// A task must not block, and never runs inside the call that hands it over. Thread-safe.
class EventLoop {
 public:
  using Task = absl::AnyInvocable<void()>;
  using TimerId = std::pair<int64_t, int64_t>;

  explicit EventLoop(int threads);
  ~EventLoop();  // The tasks that have not started are destroyed.

  // What one of the loop's tasks posts runs next on the same thread. That wakes no other thread,
  // and finishes the work that has begun before any more is taken on, unless it is long.
  void Post(Task task);
  // This task waits behind all other work.
  void PostLast(Task task);
  // Likewise, but it wakes no other thread if one of the loop's tasks posts it.
  void Defer(Task task);
  TimerId PostAfter(std::chrono::nanoseconds delay, Task task);
  // False if the task has run, or is about to.
  bool Cancel(TimerId timer);
  bool IsOwnThread() const;

  // Owns a descriptor that does not block. Its loop must outlive it. Not thread-safe.
  class Descriptor {
   public:
    Descriptor(EventLoop& loop, int fd);
    ~Descriptor();

    int get() const;  // -1 once it is closed.
    // Each task also runs if the descriptor is closed.
    void WhenReadable(Task task);
    void WhenWritable(Task task);
    void Close();

   private:
    struct State;
    const std::unique_ptr<State> state_;
  };

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace aotiserve
