#include "runtime/batching/batcher.h"

#include <absl/strings/str_cat.h>

#include "runtime/batching/gather.h"

namespace aotiserve {

Batcher::Batcher(const Signature& signature, BatchLimits limits,
                 std::vector<std::unique_ptr<Executor>> executors, BatchObserver& observer)
    : signature_(signature), max_queue_(limits.max_queue), observer_(observer), queue_(limits) {
  for (std::unique_ptr<Executor>& executor : executors) {
    threads_.emplace_back([this, executor = std::move(executor)] {
      while (std::optional<Batch> batch = WaitForBatch()) {
        const absl::Time now = MonotonicNow();
        for (const Request& request : *batch) observer_.OnDequeued(now - request.arrival);
        Run(*executor, *batch);
      }
    });
  }
}

void Batcher::Submit(Request request) {
  absl::Status refusal;
  {
    const MutexLock lock(mutex_);
    if (draining_) {
      refusal = absl::UnavailableError("the server is shutting down");
    } else if (queue_.full()) {
      refusal = absl::ResourceExhaustedError(
          absl::StrCat("the queue is full, at ", max_queue_, " requests; retry later"));
    } else {
      queue_.Push(std::move(request));
      observer_.OnQueueDepth(queue_.size());
      changed_.notify_one();
      return;
    }
  }
  std::move(request.done)(refusal);
}

void Batcher::Drain() {
  {
    const MutexLock lock(mutex_);
    draining_ = true;
  }
  changed_.notify_all();
  threads_.clear();
}

std::optional<Batch> Batcher::WaitForBatch() {
  const MutexLock lock(mutex_);
  while (!draining_ || queue_.size() > 0) {
    // No one can join a batch during a drain, so every delay is over.
    const absl::Time now = draining_ ? absl::InfiniteFuture() : MonotonicNow();
    std::variant<Batch, absl::Time> next = queue_.Next(now);
    if (Batch* batch = std::get_if<Batch>(&next)) {
      observer_.OnQueueDepth(queue_.size());
      if (queue_.size() > 0) changed_.notify_one();
      return std::move(*batch);
    }
    if (queue_.size() == 0) {
      changed_.wait(mutex_);
    } else {
      changed_.wait_for(mutex_, absl::ToChronoNanoseconds(std::get<absl::Time>(next) - now));
    }
  }
  return std::nullopt;
}

void Batcher::Run(Executor& executor, std::span<Request> batch) {
  std::vector<const ValidInputs*> requests;
  int64_t rows = 0;
  for (const Request& request : batch) {
    requests.push_back(&request.inputs);
    rows += RowsOf(request.inputs);
  }
  const absl::Time start = MonotonicNow();
  const absl::StatusOr<Outputs> outputs = GatherAndRun(executor, signature_, requests);
  observer_.OnRun(rows, MonotonicNow() - start);
  auto results = outputs.ok() ? Scatter(signature_, *outputs, requests) : outputs.status();

  if (results.ok()) {
    for (size_t i = 0; i < batch.size(); ++i) std::move(batch[i].done)(std::move((*results)[i]));
  } else if (batch.size() > 1 && !absl::IsInternal(results.status())) {
    // One request may be at fault, or only their number. Blame none that has not run alone.
    Run(executor, batch.first(batch.size() / 2));
    Run(executor, batch.subspan(batch.size() / 2));
  } else {
    for (Request& request : batch) std::move(request.done)(results.status());
  }
}

}  // namespace aotiserve
