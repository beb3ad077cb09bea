#include "runtime/batching/run_pool.h"

#include <atomic>
#include <future>
#include <latch>
#include <set>

#include <gmock/gmock.h>

namespace aotiserve {
namespace {

using enum RunPool::TurnEnd;

// The system may give a new thread the id of one that has ended.
int ThisThread() {
  static std::atomic<int> count = 0;
  thread_local const int kNumber = ++count;
  return kNumber;
}

std::shared_ptr<RunPool::Member> NewMember(int threads = 0) {
  return std::make_shared<RunPool::Member>(TurnOrder::Share(), threads);
}

int ThreadOfATurn(RunPool& pool, int threads = 0) {
  std::promise<int> thread;
  std::future<int> result = thread.get_future();
  pool.Post(NewMember(threads), [thread = std::move(thread)]() mutable {
    thread.set_value(ThisThread());
    return kBatch;
  });
  return result.get();
}

TEST(RunPool, RepeatsATurnOnTheSameThreadForAsLongAsItAsks) {
  std::vector<int> threads;
  std::latch over(1);
  RunPool pool(4, SIZE_MAX, absl::Hours(1));
  pool.Post(NewMember(), [&] {
    threads.push_back(ThisThread());
    if (threads.size() < 5) return kBatchAndMore;
    over.count_down();
    return kBatch;
  });
  over.wait();
  EXPECT_THAT(threads, testing::Each(threads[0]));
}

TEST(RunPool, GoesOnBesideATurnThatBlocks) {
  std::latch release(1);
  RunPool pool(1, SIZE_MAX, absl::Hours(1));
  pool.Post(NewMember(), [&] {
    release.wait();
    return kBatch;
  });
  EXPECT_NE(ThreadOfATurn(pool), ThisThread());
  release.count_down();
}

TEST(RunPool, KeepsModelsWithOtherThreadCountsApart) {
  RunPool pool(1, SIZE_MAX, absl::Hours(1));
  EXPECT_NE(ThreadOfATurn(pool, 1), ThreadOfATurn(pool, 2));
}

TEST(RunPool, UsesNoThreadAgainThatItHasRenewed) {
  RunPool pool(1, SIZE_MAX, absl::Hours(1));
  const int before = ThreadOfATurn(pool);
  pool.RenewThreads();
  EXPECT_NE(ThreadOfATurn(pool), before);
}

TEST(RunPool, EndsAThreadThatIsIdle) {
  struct Farewell {
    std::latch& ended;
    ~Farewell() { ended.count_down(); }
  };
  std::latch ended(1);
  RunPool pool(1, SIZE_MAX, absl::Milliseconds(1));
  pool.Post(NewMember(), [&] {
    thread_local const Farewell kFarewell = {ended};
    return kBatch;
  });
  ended.wait();
  EXPECT_NE(ThreadOfATurn(pool), ThisThread());
}

TEST(RunPool, OfOneThreadNeverUsesAnother) {
  const std::unique_ptr<RunPool> pool = RunPool::OfOneThread();
  std::set<int> threads;
  for (int i = 0; i < 100; ++i) threads.insert(ThreadOfATurn(*pool));
  EXPECT_EQ(threads.size(), 1);
}

}  // namespace
}  // namespace aotiserve
