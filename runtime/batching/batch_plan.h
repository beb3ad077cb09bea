// Chooses the rows of one batch. It starts from the shortest rows of the first job, and adds the
// rows that are nearest in length, from any job, until the batch is full or they would need too
// much padding.
#pragma once

#include <vector>

#include "runtime/batching/forecast.h"
#include "runtime/batching/job_queue.h"

namespace aotiserve {

struct BatchLimits {
  int64_t max_batch_size = 1;  // In rows, and within the model's bound. 1 if it has no rows.
  absl::Duration max_delay = absl::ZeroDuration();
  int64_t max_queue = 1024;  // In requests.
  int64_t max_queue_bytes = INT64_MAX;
  int64_t max_batch_tokens = INT64_MAX;  // Rows times length. One row always runs.
  // How many padded tokens cost as much as a run of their own. A batch may waste that many, or a
  // sixteenth of its real tokens.
  int64_t free_padding = 32;

  // How many rows of these dims a batch holds.
  int64_t MostRows(const Signature& signature, std::span<const int64_t> dims) const;
};

struct BatchPlan {
  struct Part {
    Job* job;
    RowRange rows;
  };

  std::vector<Part> parts;  // Of one range each. The first is the first job's.
  RunSize size;
  bool kept_apart = false;  // It has room, but a job differs in a size that cannot be padded.
};

// `first` must have room for its results. With a null `others`, it runs alone. This changes no
// job, except that those in the plan reserve their room.
BatchPlan PlanBatch(Job& first, const JobQueue* others, const BatchLimits& limits,
                    const Forecast& forecast, absl::Time now);

}  // namespace aotiserve
