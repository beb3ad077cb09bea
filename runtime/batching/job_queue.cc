#include "runtime/batching/job_queue.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "runtime/batching/gather.h"

namespace aotiserve {
namespace {

// With several padded dims, neighbours in the order of the first may be far in another.
constexpr int kMostMisfits = 32;

std::tuple<int, absl::Time, Ticket> RankOf(const Job& job) {
  return {job.suspicion, job.waits_since + JobQueue::kWaitPerLevel * job.request.urgency.Level(),
          job.ticket};
}

// The lengths that a batch has so far.
class Window {
 public:
  explicit Window(const std::vector<int64_t>& lengths) : shortest_(lengths), longest_(lengths) {}

  bool Fits(size_t dim, int64_t length) const {
    return static_cast<double>(std::max(longest_[dim], length)) <=
           JobQueue::kMostStretch * static_cast<double>(std::min(shortest_[dim], length));
  }

  // False, with nothing changed, if they do not fit.
  bool Add(const std::vector<int64_t>& lengths) {
    for (size_t dim = 0; dim < lengths.size(); ++dim) {
      if (!Fits(dim, lengths[dim])) return false;
    }
    std::ranges::transform(shortest_, lengths, shortest_.begin(), std::ranges::min);
    std::ranges::transform(longest_, lengths, longest_.begin(), std::ranges::max);
    return true;
  }

 private:
  std::vector<int64_t> shortest_;
  std::vector<int64_t> longest_;
};

}  // namespace

JobQueue::Key JobQueue::KeyOf(const Job& job) {
  if (!job.merges) return {{-1}, {}};
  Key key;
  for (size_t i = 0; i < job.signature.dims.size(); ++i) {
    const Dim& dim = job.signature.dims[i];
    const int64_t size = job.request.inputs.dims[i];
    if (dim.role == Dim::Role::kExact) key.first.push_back(size);
    if (dim.role == Dim::Role::kPadded) key.second.push_back(dim.RoundUp(size));
  }
  return key;
}

void JobQueue::Count(const Job& job, Group& group, int sign) {
  group.rows += sign * job.RowsLeft();
  rows_ += sign * job.RowsLeft();
  bytes_ += sign * BytesOf(job.request.inputs);
  cost_[job.request.urgency.Level()] += sign * job.cost;
  piece_cost_[job.request.urgency.Level()] += sign * job.piece_cost;
  Share& share = shares_[job.request.caller];
  share.bytes += sign * BytesOf(job.request.inputs);
  share.jobs += sign;
  if (share.jobs == 0) shares_.erase(job.request.caller);
}

void JobQueue::Push(std::shared_ptr<Job> job) {
  const auto group = groups_.try_emplace(KeyOf(*job)).first;
  group->second.by_rank[RankOf(*job)] = job.get();
  by_rank_[RankOf(*job)] = job.get();
  by_expiry_[{job->Expiry(), job->ticket}] = job.get();
  Count(*job, group->second, +1);
  const Ticket ticket = job->ticket;
  entries_[ticket] = {std::move(job), group};
}

std::shared_ptr<Job> JobQueue::Remove(Ticket ticket) {
  auto entry = entries_.extract(ticket);
  if (entry.empty()) return nullptr;
  auto& [job, group] = entry.mapped();
  Count(*job, group->second, -1);
  by_expiry_.erase({job->Expiry(), ticket});
  by_rank_.erase(RankOf(*job));
  group->second.by_rank.erase(RankOf(*job));
  if (group->second.by_rank.empty()) groups_.erase(group);
  return std::move(job);
}

absl::Duration JobQueue::Cost(int64_t pieces, int level) const {
  const auto sum = [&](const auto& by_level) {
    return std::accumulate(by_level.begin(), by_level.begin() + level + 1, absl::ZeroDuration());
  };
  return std::min(sum(cost_), sum(piece_cost_) * pieces);
}

std::vector<Ticket> JobQueue::Tickets() const {
  const auto tickets = std::views::keys(entries_);
  return {tickets.begin(), tickets.end()};
}

const Job* JobQueue::FindExcess(int64_t Share::* measure, CallerId asker, int64_t more) const {
  const auto own = shares_.find(asker);
  int64_t most = more + (own != shares_.end() ? own->second.*measure : 0);
  std::optional<CallerId> largest;
  for (const auto& [caller, share] : shares_) {
    if (share.*measure <= most) continue;
    most = share.*measure;
    largest = caller;
  }
  if (!largest) return nullptr;
  for (const Job* job : by_rank_ | std::views::values | std::views::reverse) {
    if (job->request.caller == largest && !job->started) return job;
  }
  return nullptr;
}

void JobQueue::VisitGroupsNear(Ticket ticket, absl::FunctionRef<bool(const Group&)> visit) const {
  const Groups::const_iterator own = entries_.at(ticket).group;
  const auto& [exact, lengths] = own->first;
  if (!visit(own->second) || lengths.empty()) return;

  Window window(lengths);
  // How far the group is along the first padded dim, if it is within reach.
  const auto distance = [&](Groups::const_iterator group) {
    const bool near = group != groups_.end() && group->first.first == exact &&
                      window.Fits(0, group->first.second[0]);
    return near ? std::abs(group->first.second[0] - lengths[0]) : INT64_MAX;
  };
  const auto before = [&](Groups::const_iterator group) {
    return group == groups_.begin() ? groups_.end() : std::prev(group);
  };
  auto shorter = before(own);
  auto longer = std::next(own);
  for (int misfits = 0; misfits < kMostMisfits;) {
    if (std::min(distance(shorter), distance(longer)) == INT64_MAX) return;
    const auto group =
        distance(shorter) <= distance(longer) ? std::exchange(shorter, before(shorter)) : longer++;
    if (!window.Add(group->first.second)) {
      ++misfits;
    } else if (!visit(group->second)) {
      return;
    }
  }
}

int64_t JobQueue::RowsNear(Ticket ticket, int64_t enough) const {
  const auto entry = entries_.find(ticket);
  if (entry == entries_.end()) return 0;
  if (!entry->second.job->merges) return enough;
  int64_t rows = 0;
  VisitGroupsNear(ticket, [&](const Group& group) { return (rows += group.rows) < enough; });
  return rows;
}

void JobQueue::VisitNear(Ticket ticket, absl::FunctionRef<bool(const Job&)> visit) const {
  VisitGroupsNear(ticket, [&](const Group& group) {
    return std::ranges::all_of(group.by_rank, [&](const auto& ranked) {
      return ranked.second->ticket == ticket || visit(*ranked.second);
    });
  });
}

}  // namespace aotiserve
