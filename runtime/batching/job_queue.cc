#include "runtime/batching/job_queue.h"

#include <algorithm>
#include <ranges>

namespace aotiserve {
namespace {

std::pair<CallerId, int> LaneOf(const Job& job) {
  return {job.request.caller.id, job.request.urgency.Level()};
}

}  // namespace

void JobQueue::Count(const Job& job, Lane& lane, int sign) {
  const int64_t bytes = sign * BytesOf(job.request.inputs.tensors);
  bytes_ += bytes;
  rows_ += sign * job.rows_left;
  lone_jobs_ += job.merges && !job.suspect ? 0 : sign;
  cost_ += sign * job.cost;
  lane.cost += sign * job.cost;
  lane.piece_cost += sign * job.piece_cost;
  Share& share = shares_[job.request.caller.id];
  share.bytes += bytes;
  share.jobs += sign;
  if (share.jobs == 0) shares_.erase(job.request.caller.id);
}

void JobQueue::Push(std::shared_ptr<Job> job) {
  Lane& lane = lanes_[LaneOf(*job)];
  if (lane.jobs.empty()) {
    // Counting its next rows in advance puts a short query ahead of a full batch, and keeps a
    // stream of new callers from passing the others for ever.
    Level& level = levels_[job->request.urgency.Level()];
    lane.rank = {level.work + job->row_bytes * std::min(job->rows_left, job->most_rows),
                 next_serial_++};
    level.lanes[lane.rank] = &lane;
  }
  lane.jobs[{job->waits_since, job->ticket}] = job.get();
  if (job->Expiry() != absl::InfiniteFuture()) by_expiry_[{job->Expiry(), job->ticket}] = job.get();
  Count(*job, lane, +1);
  const Ticket ticket = job->ticket;
  jobs_[ticket] = std::move(job);
}

std::shared_ptr<Job> JobQueue::Remove(Ticket ticket) {
  auto entry = jobs_.extract(ticket);
  if (entry.empty()) return nullptr;
  const Job& job = *entry.mapped();
  const auto lane = lanes_.find(LaneOf(job));
  Count(job, lane->second, -1);
  by_expiry_.erase({job.Expiry(), ticket});
  lane->second.jobs.erase({job.waits_since, ticket});
  if (lane->second.jobs.empty()) {
    levels_[job.request.urgency.Level()].lanes.erase(lane->second.rank);
    lanes_.erase(lane);
  }
  return std::move(entry.mapped());
}

void JobQueue::RecordWork(const Job& job, int64_t bytes, bool leads_batch) {
  Lane& lane = lanes_.at(LaneOf(job));
  Level& level = levels_[job.request.urgency.Level()];
  if (leads_batch) level.work = std::max(level.work, lane.rank.first);
  auto entry = level.lanes.extract(lane.rank);
  lane.rank = {lane.rank.first + bytes, next_serial_++};
  entry.key() = lane.rank;
  level.lanes.insert(std::move(entry));
}

Job* JobQueue::Find(absl::FunctionRef<bool(Job&)> is_wanted) const {
  absl::InlinedVector<std::pair<absl::Time, int>, Urgency::kLevels> order;
  for (int level = 0; level < Urgency::kLevels; ++level) {
    if (levels_[level].lanes.empty()) continue;
    const Job& next = *levels_[level].lanes.begin()->second->jobs.begin()->second;
    order.emplace_back(next.waits_since + kWaitPerLevel * level, level);
  }
  std::ranges::sort(order);
  for (const int level : std::views::values(order)) {
    for (const Lane* lane : std::views::values(levels_[level].lanes)) {
      for (Job* job : std::views::values(lane->jobs)) {
        if (is_wanted(*job)) return job;
      }
    }
  }
  return nullptr;
}

absl::Duration JobQueue::CostAhead(const Job& job) const {
  // Its caller's other jobs each get one batch for each of its own.
  absl::Duration own;
  if (const auto lane = lanes_.find(LaneOf(job)); lane != lanes_.end()) {
    const int64_t batches = (job.rows - 1) / job.most_rows + 1;
    own = std::min(lane->second.cost, lane->second.piece_cost * batches);
  }
  // Other callers get as much time as that one, and more urgent jobs all that they need.
  absl::Duration ahead = own;
  for (const auto& [id, lane] : lanes_) {
    if (id.second < job.request.urgency.Level()) ahead += lane.cost;
    if (id.second == job.request.urgency.Level() && id != LaneOf(job)) {
      ahead += std::min(lane.cost, own + job.cost);
    }
  }
  return ahead;
}

const Job* JobQueue::FindExcess(int64_t Share::* measure, const Caller& asker, int64_t more) const {
  const auto amount = [&](const Share& share) { return share.*measure; };
  const std::optional<CallerId> largest = WhoGivesWay(shares_, amount, asker.id, more);
  std::vector<const Job*> jobs;  // Those that would give way first come first.
  absl::flat_hash_map<uint64_t, Share> by_connection;
  for (int level = Urgency::kLevels - 1; level >= 0; --level) {
    const auto lane = lanes_.find({largest.value_or(asker.id), level});
    if (lane == lanes_.end()) continue;
    for (const Job* job : lane->second.jobs | std::views::values | std::views::reverse) {
      if (jobs.size() == kCallsCompared) break;
      if (job->started) continue;
      if (largest) return job;
      jobs.push_back(job);
      Share& share = by_connection[job->request.caller.connection];
      share = {share.jobs + 1, share.bytes + BytesOf(job->request.inputs.tensors)};
    }
  }
  const auto connection = WhoGivesWay(by_connection, amount, asker.connection, more);
  const auto is_its = [&](const Job* job) { return job->request.caller.connection == connection; };
  return connection ? *std::ranges::find_if(jobs, is_its) : nullptr;
}

std::vector<Ticket> JobQueue::Tickets() const {
  const auto tickets = std::views::keys(jobs_);
  return {tickets.begin(), tickets.end()};
}

}  // namespace aotiserve
