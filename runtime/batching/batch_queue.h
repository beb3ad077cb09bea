// Holds the waiting requests, and decides which run next. It owns no thread and reads no clock, so
// a test can replay any schedule. Each step takes logarithmic time. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/batching/request.h"

namespace aotiserve {

struct BatchLimits {
  // The dim along which requests are joined. Without one, each runs alone and at once.
  std::optional<size_t> batch_dim;
  int64_t max_batch_size = 1;  // In rows. A larger request runs alone.
  absl::Duration max_delay = absl::ZeroDuration();
  int64_t max_queue = 1024;  // In requests.
};

using Batch = std::vector<Request>;

class BatchQueue {
 public:
  explicit BatchQueue(BatchLimits limits) : limits_(limits) {}

  int64_t size() const { return size_; }
  bool full() const { return size_ >= limits_.max_queue; }

  void Push(Request request);  // Must not be full.

  // The next batch, or the time at which to ask again. The oldest request goes first once it has
  // waited `max_delay`. Before that, only a batch that cannot grow does.
  std::variant<Batch, absl::Time> Next(absl::Time now);

 private:
  struct Waiting {
    uint64_t ticket;
    int64_t rows;
    Request request;
  };
  // The requests whose dims differ only in the batch.
  struct Group {
    std::deque<Waiting> waiting;
    int64_t rows = 0;
  };
  using Groups = std::map<std::vector<int64_t>, Group>;

  void Index(Groups::iterator group);
  Batch Take(Groups::iterator group);

  BatchLimits limits_;
  Groups groups_;
  // Both by the ticket of the group's oldest request.
  std::map<uint64_t, Groups::iterator> by_age_;
  std::map<uint64_t, Groups::iterator> complete_;
  uint64_t next_ticket_ = 0;
  int64_t size_ = 0;
};

}  // namespace aotiserve
