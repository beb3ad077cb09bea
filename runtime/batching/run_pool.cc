#include "runtime/batching/run_pool.h"

#include <algorithm>
#include <system_error>

#include <absl/base/no_destructor.h>
#include <absl/log/log.h>

#include "runtime/base/clock.h"
#include "runtime/base/resources.h"

namespace aotiserve {
namespace {

constexpr absl::Duration kRetryPause = absl::Milliseconds(100);

}  // namespace

RunPool& RunPool::Shared() {
  static absl::NoDestructor<RunPool> pool(UsableCores(), SIZE_MAX, absl::Minutes(1));
  return *pool;
}

std::unique_ptr<RunPool> RunPool::OfOneThread() {
  return std::make_unique<RunPool>(1, 1, absl::InfiniteDuration());
}

void RunPool::Update(auto change) {
  Woken woken;
  {
    const MutexLock lock(mutex_);
    const absl::Time now = MonotonicNow();
    change(now);
    std::variant<TurnOrder::Id, absl::Time> next = order_.Next(now);
    for (; const auto* id = std::get_if<TurnOrder::Id>(&next); next = order_.Next(now)) {
      threadless_.push_back(waiting_.extract(*id));
    }
    while (!threadless_.empty()) {
      std::shared_ptr<Thread> thread = FindThread(threadless_.front().mapped().member->threads);
      if (thread == nullptr) break;
      thread->work = std::move(threadless_.front());
      threadless_.pop_front();
      woken.push_back(std::move(thread));
    }
    if (!waiting_.empty()) alarm_.RingBy(std::get<absl::Time>(next));
  }
  for (const std::shared_ptr<Thread>& thread : woken) thread->changed.NotifyOne();
}

RunPool::RunPool(int cores, size_t most_threads, absl::Duration most_idle)
    : most_threads_(most_threads),
      most_idle_(most_idle),
      order_(cores),
      alarm_([this] { Update([](absl::Time) {}); }) {}

RunPool::~RunPool() {
  alarm_.Stop();
  std::vector<std::jthread> ending;  // They are joined outside the lock.
  const MutexLock lock(mutex_);
  for (const auto& [thread, owner] : threads_) ending.push_back(std::move(thread->handle));
  RetireAll();
}

void RunPool::Post(std::shared_ptr<Member> member, Turn turn) {
  Update([&](absl::Time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const TurnOrder::Id id = order_.Add(member->share);
    waiting_[id] = {std::move(member), std::move(turn)};
  });
}

void RunPool::RenewThreads() {
  std::vector<std::jthread> ending;  // They are joined outside the lock.
  const MutexLock lock(mutex_);
  for (Thread* thread : std::exchange(idle_, {})) ending.push_back(std::move(thread->handle));
  RetireAll();
}

void RunPool::RetireAll() {
  for (const auto& [thread, owner] : threads_) {
    thread->retired = true;
    thread->changed.NotifyOne();
  }
}

std::shared_ptr<RunPool::Thread> RunPool::FindThread(int threads) {
  const auto idle = std::ranges::find(idle_.rbegin(), idle_.rend(), threads, &Thread::threads);
  if (idle != idle_.rend()) {
    std::shared_ptr<Thread> thread = threads_.at(*idle);
    idle_.erase(std::next(idle).base());
    return thread;
  }
  if (threads_.size() >= most_threads_) return nullptr;
  auto thread = std::make_shared<Thread>();
  thread->threads = threads;
  try {
    thread->handle = std::jthread([this, thread] { Serve(*thread); });
  } catch (const std::system_error& error) {
    LOG_EVERY_N_SEC(WARNING, 60) << "a model waits, since no thread can start: " << error.what();
    alarm_.RingBy(MonotonicNow() + kRetryPause);
    return nullptr;
  }
  return threads_[thread.get()] = thread;
}

void RunPool::Serve(Thread& self) {
  while (Started work = AwaitWork(self)) {
    const TurnEnd end = work.mapped().turn();
    Update([&](absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      order_.End(work.key(), now, end != TurnEnd::kNoBatch);
      if (!self.retired) idle_.push_back(&self);
      if (end != TurnEnd::kBatchAndMore) return;
      work.key() = order_.Add(work.mapped().member->share);
      waiting_.insert(std::move(work));
    });
  }
}

RunPool::Started RunPool::AwaitWork(Thread& self) {
  const MutexLock lock(mutex_);
  const absl::Time end = MonotonicNow() + most_idle_;
  while (self.work.empty() && !self.retired && MonotonicNow() < end) {
    self.changed.WaitFor(mutex_, absl::ToChronoNanoseconds(std::min(most_idle_, absl::Hours(1))));
  }
  if (!self.work.empty()) return std::exchange(self.work, {});
  std::erase(idle_, &self);
  if (self.handle.joinable()) self.handle.detach();  // Nobody has taken it to wait for it.
  threads_.erase(&self);
  return {};
}

}  // namespace aotiserve
