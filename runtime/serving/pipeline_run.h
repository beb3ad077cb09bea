// One request on its way through a pipeline.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/base/mutex.h"
#include "runtime/serving/length_groups.h"
#include "runtime/serving/pipeline_wiring.h"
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
  // A step makes one call of its model, or one for each group of rows.
  struct Step {
    const LoadedModel* model = nullptr;
    absl::Time start;
    std::unique_ptr<RequestSpan> span;
    std::optional<LengthGroups> groups;
    ValidInputs inputs;                        // If there are no groups.
    std::vector<std::vector<Tensor>> results;  // Of each call.
    size_t calls_made = 0;
    std::map<size_t, Ticket> running;  // By call.
    absl::Status status;
    bool started = false;
    bool over = false;
  };
  struct Event {
    size_t step;
    size_t call;
    Result result;
  };

  // Handles the events, unless another thread is doing so and will see them.
  void Advance();
  void Handle(Event event);
  void FailWith(const Step& step);
  void Drive(size_t index);
  absl::Status Prepare(const PipelineWiring::Step& wired, Step& step);
  void Call(size_t index);
  absl::Status Publish(const PipelineWiring::Step& wired, Step& step);
  void Reply();

  // Only for the thread that advances.
  const PipelineWiring& wiring_;
  const int64_t max_output_size_;
  Request request_;
  std::vector<std::optional<Tensor>> slots_;
  std::vector<Step> steps_;
  absl::Status status_;  // The first failure.
  bool has_cancelled_ = false;

  Mutex mutex_;
  std::vector<Event> events_ ABSL_GUARDED_BY(mutex_);
  bool caller_left_ ABSL_GUARDED_BY(mutex_) = false;
  bool changed_ ABSL_GUARDED_BY(mutex_) = false;
  bool advancing_ ABSL_GUARDED_BY(mutex_) = false;  // It stays set after the reply.
};

}  // namespace aotiserve
