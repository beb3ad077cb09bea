// Holds the jobs that wait, indexed so that every step takes logarithmic time. Not thread-safe.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "runtime/batching/job.h"

namespace aotiserve {

class JobQueue {
 public:
  // A job of the next priority waits this much longer at most, so that none starves.
  static constexpr absl::Duration kWaitPerLevel = absl::Seconds(10);
  // How much longer a batch's longest request may be than its shortest.
  static constexpr double kMostStretch = 1.5;

  // Nothing in a job that ranks it or is counted may change while it is here.
  void Push(std::shared_ptr<Job> job);
  // Null if that job is not here.
  std::shared_ptr<Job> Remove(Ticket ticket);

  bool empty() const { return entries_.empty(); }
  int64_t size() const { return std::ssize(entries_); }
  int64_t bytes() const { return bytes_; }
  int64_t rows() const { return rows_; }
  // Of the first `pieces` of each job whose priority's level is `level` or more urgent, or more.
  absl::Duration Cost(int64_t pieces = 1, int level = Urgency::kLevels - 1) const;
  std::vector<Ticket> Tickets() const;

  // What the jobs of one caller take.
  struct Share {
    int64_t jobs = 0;
    int64_t bytes = 0;
  };
  // The least urgent job, not yet started, of the caller that takes the most of `measure`. Null
  // unless that is more than `asker` would take with `more`. This looks at every caller.
  const Job* FindExcess(int64_t Share::* measure, CallerId asker, int64_t more) const;

  absl::Time FirstExpiry() const {
    return empty() ? absl::InfiniteFuture() : FirstToExpire().Expiry();
  }

  // The queue must not be empty.
  const Job& Oldest() const { return *entries_.begin()->second.job; }
  // The least suspect job comes first.
  const Job& MostUrgent() const { return *by_rank_.begin()->second; }
  const Job& FirstToExpire() const { return *by_expiry_.begin()->second; }

  // Among the jobs with the same shape as that one, which must be here.
  const Job& MostUrgentLike(Ticket ticket) const {
    return *entries_.at(ticket).group->second.by_rank.begin()->second;
  }

  // The rows that could share a batch with that job, its own too, counted up to about `enough`. A
  // job that cannot merge always has enough.
  int64_t RowsNear(Ticket ticket, int64_t enough) const;
  // Visits the other jobs that could, until `visit` returns false: the nearest lengths first, and
  // the most urgent of each.
  void VisitNear(Ticket ticket, absl::FunctionRef<bool(const Job&)> visit) const;
  bool HasSeveralShapes() const { return groups_.size() > 1; }

 private:
  using ByTime = std::map<std::pair<absl::Time, Ticket>, const Job*>;
  using ByRank = std::map<std::tuple<int, absl::Time, Ticket>, const Job*>;
  struct Group {
    ByRank by_rank;
    int64_t rows = 0;
  };
  // The dims that must agree, then the padded ones as they would run. The jobs that cannot merge
  // have one key, which no shape has.
  using Key = std::pair<std::vector<int64_t>, std::vector<int64_t>>;
  using Groups = std::map<Key, Group>;
  struct Entry {
    std::shared_ptr<Job> job;
    Groups::iterator group;
  };

  static Key KeyOf(const Job& job);
  void Count(const Job& job, Group& group, int sign);
  void VisitGroupsNear(Ticket ticket, absl::FunctionRef<bool(const Group&)> visit) const;

  std::map<Ticket, Entry> entries_;
  Groups groups_;
  ByRank by_rank_;
  ByTime by_expiry_;
  int64_t bytes_ = 0;
  int64_t rows_ = 0;
  std::array<absl::Duration, Urgency::kLevels> cost_;
  std::array<absl::Duration, Urgency::kLevels> piece_cost_;
  absl::flat_hash_map<CallerId, Share> shares_;
};

}  // namespace aotiserve
