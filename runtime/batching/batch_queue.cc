#include "runtime/batching/batch_queue.h"

namespace aotiserve {

void BatchQueue::Push(Request request) {
  std::vector<int64_t> shape;
  int64_t rows = limits_.max_batch_size;  // What cannot be joined fills a batch by itself.
  if (limits_.batch_dim) {
    shape = request.inputs.dims;
    rows = std::exchange(shape[*limits_.batch_dim], 0);
  }
  const auto group = groups_.try_emplace(std::move(shape)).first;
  group->second.waiting.push_back({next_ticket_++, rows, std::move(request)});
  group->second.rows += rows;
  ++size_;
  Index(group);
}

std::variant<Batch, absl::Time> BatchQueue::Next(absl::Time now) {
  if (by_age_.empty()) return absl::InfiniteFuture();
  const Groups::iterator oldest = by_age_.begin()->second;
  const absl::Time due = oldest->second.waiting.front().request.arrival + limits_.max_delay;
  if (due <= now) return Take(oldest);
  if (!complete_.empty()) return Take(complete_.begin()->second);
  if (full()) return Take(oldest);
  return due;
}

void BatchQueue::Index(Groups::iterator group) {
  const uint64_t ticket = group->second.waiting.front().ticket;
  by_age_.try_emplace(ticket, group);
  if (group->second.rows >= limits_.max_batch_size) complete_.try_emplace(ticket, group);
}

Batch BatchQueue::Take(Groups::iterator group) {
  std::deque<Waiting>& waiting = group->second.waiting;
  by_age_.erase(waiting.front().ticket);
  complete_.erase(waiting.front().ticket);
  Batch batch;
  int64_t rows = 0;
  do {
    rows += waiting.front().rows;
    batch.push_back(std::move(waiting.front().request));
    waiting.pop_front();
  } while (!waiting.empty() && rows + waiting.front().rows <= limits_.max_batch_size);
  size_ -= std::ssize(batch);
  group->second.rows -= rows;
  if (waiting.empty()) {
    groups_.erase(group);
  } else {
    Index(group);
  }
  return batch;
}

}  // namespace aotiserve
