// One request on its way through a pipeline.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/base/mutex.h"
#include "runtime/serving/pipeline/pipeline_wiring.h"
#include "runtime/serving/servable.h"
#include "runtime/telemetry/tracer.h"

namespace aotiserve {

// It has no thread: whoever finishes a step starts those that waited for it. After a failure it
// cancels the other steps, and replies once they are over, since they may read the request's bytes.
// Thread-safe.
class PipelineRun : public std::enable_shared_from_this<PipelineRun> {
 public:
  // `models` are the steps'. They and `wiring` must stay valid until the request is complete.
  PipelineRun(const PipelineWiring& wiring,
              std::span<const std::shared_ptr<const LoadedModel>> models, Request request,
              int64_t max_output_size);

  void Start();
  void Cancel();

 private:
  struct Stage {
    const LoadedModel* model = nullptr;
    absl::Time start;
    std::unique_ptr<RequestSpan> span;
    Ticket ticket = kNoTicket;
    bool started = false;
    bool running = false;
  };
  struct Event {
    size_t stage;
    Result result;
  };

  // Handles the events, unless another thread is doing so and will see them.
  void Advance();
  void StartIfReady(size_t index);
  absl::Status Submit(size_t index);
  absl::Status Publish(size_t index, const Result& result);
  void End(Stage& stage, const absl::Status& status);
  void Reply();

  // Only for the thread that advances.
  const PipelineWiring& wiring_;
  const int64_t max_output_size_;
  Request request_;
  std::vector<std::optional<Tensor>> slots_;
  std::vector<Stage> stages_;  // One for each step.
  absl::Status status_;        // The first failure.
  bool has_cancelled_ = false;

  Mutex mutex_;
  std::vector<Event> events_ ABSL_GUARDED_BY(mutex_);
  bool caller_left_ ABSL_GUARDED_BY(mutex_) = false;
  bool changed_ ABSL_GUARDED_BY(mutex_) = false;
  bool advancing_ ABSL_GUARDED_BY(mutex_) = false;  // It stays set after the reply.
};

}  // namespace aotiserve
