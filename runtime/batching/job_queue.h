// Holds the jobs that wait, in the order in which they run: by priority, then in turns among
// callers by the work done for each, then by arrival. Not thread-safe.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "runtime/batching/job.h"

namespace aotiserve {

class JobQueue {
 public:
  // A job of the next priority waits this much longer at most, so that none starves.
  static constexpr absl::Duration kWaitPerLevel = absl::Seconds(10);

  // Nothing in a job that ranks it or is counted may change while it is here.
  void Push(std::shared_ptr<Job> job);
  // Null if that job is not here.
  std::shared_ptr<Job> Remove(Ticket ticket);
  // Notes that a batch takes `bytes` of a job that is still here, which uses up its caller's turn.
  void RecordWork(const Job& job, int64_t bytes, bool leads_batch);

  // The first job in the order for which `is_wanted` holds, or null. It must not change the queue.
  Job* Find(absl::FunctionRef<bool(Job&)> is_wanted) const;
  // The time of the jobs that would run before the last batch of `job`, which is not here yet.
  absl::Duration CostAhead(const Job& job) const;

  struct Share {
    int64_t jobs = 0;
    int64_t bytes = 0;
  };
  // The job that gives way if `asker` needs `more` of `measure`: the newest and least urgent one,
  // not yet started, of whoever holds the most. Null if the asker itself must give way.
  const Job* FindExcess(int64_t Share::* measure, const Caller& asker, int64_t more) const;

  bool empty() const { return jobs_.empty(); }
  int64_t size() const { return std::ssize(jobs_); }
  int64_t bytes() const { return bytes_; }
  int64_t rows() const { return rows_; }
  bool all_merge() const { return lone_jobs_ == 0; }
  absl::Duration cost() const { return cost_; }
  std::vector<Ticket> Tickets() const;

  // The queue must not be empty.
  const Job& Oldest() const { return *jobs_.begin()->second; }
  // Null if no job expires.
  const Job* FirstToExpire() const {
    return by_expiry_.empty() ? nullptr : by_expiry_.begin()->second;
  }

 private:
  using ByTime = std::map<std::pair<absl::Time, Ticket>, Job*>;
  using LaneId = std::pair<CallerId, int>;
  // The work that will have been done for a lane once its next job has run, and a tie-breaker.
  using Rank = std::pair<int64_t, uint64_t>;
  // The jobs of one caller at one priority.
  struct Lane {
    Rank rank;
    ByTime jobs;
    absl::Duration cost;
    absl::Duration piece_cost;
  };
  struct Level {
    std::map<Rank, Lane*> lanes;
    int64_t work = 0;  // Of the lane that last led a batch. An idle caller saves nothing up.
  };

  void Count(const Job& job, Lane& lane, int sign);

  std::map<Ticket, std::shared_ptr<Job>> jobs_;
  std::map<LaneId, Lane> lanes_;
  std::array<Level, Urgency::kLevels> levels_;
  ByTime by_expiry_;
  absl::flat_hash_map<CallerId, Share> shares_;
  int64_t bytes_ = 0;
  int64_t rows_ = 0;
  int64_t lone_jobs_ = 0;
  absl::Duration cost_;
  uint64_t next_serial_ = 0;
};

}  // namespace aotiserve
