#include "runtime/serving/sequence_model.h"

#include <list>

#include <absl/container/node_hash_map.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/serving/sequence_table.h"

namespace aotiserve {
namespace {

// The state stays in this process, so a worker's death loses none. Each sequence has one step at a
// time in the inner model, which batches it with those of other sequences.
class SequenceModel final : public Servable {
 public:
  SequenceModel(LoadedModel& inner, StateWiring wiring, const SequenceConfig& config,
                Dispatch dispatch)
      : wiring_(std::move(wiring)),
        max_bytes_(config.max_bytes),
        max_queue_(inner.config.batching.max_queue),
        dispatch_(std::move(dispatch)),
        metrics_(*inner.metrics),
        table_(config, metrics_.AddSequenceSeries()),
        inner_(std::move(inner.servable)) {}

  // The last step's reply lets go of the model while the task that ran it may still be here.
  ~SequenceModel() override {
    const MutexLock lock(mutex_);
    while (dispatched_ > 0) dispatch_ended_.WaitFor(mutex_, std::chrono::seconds(1));
  }

  const Signature& signature() const override { return wiring_.visible(); }
  void Drain() override { inner_->Drain(); }

  Health health() override {
    {
      const MutexLock lock(mutex_);
      table_.Expire(MonotonicNow());
    }
    return inner_->health();
  }

  Ticket Submit(Request request) override {
    const auto step = std::make_shared<Step>(std::move(request));
    const absl::StatusOr<bool> is_first = Enqueue(step);
    if (!is_first.ok()) std::move(step->request.done)(is_first.status());
    if (is_first.value_or(false)) Run(step);
    return step->ticket;
  }

  void Cancel(Ticket ticket) override {
    std::shared_ptr<Step> step;
    Ticket running = kNoTicket;
    {
      const MutexLock lock(mutex_);
      const auto found = steps_.find(ticket);
      if (found == steps_.end()) return;
      Line& line = lines_.at(found->second->request.step.id);
      if (line.front() == found->second) {
        found->second->cancelled = true;
        running = found->second->inner_ticket;
      } else {
        step = steps_.extract(found).mapped();
        line.remove(step);
      }
    }
    if (step == nullptr) return inner_->Cancel(running);
    metrics_.OnRefusal(Refusal::kCancelled);
    std::move(step->request.done)(CallerHasLeft());
  }

 private:
  struct Step {
    Request request;
    Ticket ticket = kNoTicket;
    // The model's mutex guards these two.
    Ticket inner_ticket = kNoTicket;
    bool cancelled = false;
  };
  using Line = std::list<std::shared_ptr<Step>>;  // Its first step is running.

  // Gives whether no other step of its sequence is before it.
  absl::StatusOr<bool> Enqueue(const std::shared_ptr<Step>& step) {
    const std::string& id = step->request.step.id;
    if (id.empty() || id.size() > kLongestSequenceId) {
      return absl::InvalidArgumentError(absl::StrCat(
          "it keeps state, so each request needs a sequence_id: a number from 1 up, or a text of ",
          kLongestSequenceId, " bytes at most"));
    }
    const MutexLock lock(mutex_);
    table_.Expire(MonotonicNow());
    Line& line = lines_[id];
    if (std::ssize(line) > max_queue_) {
      metrics_.OnRefusal(Refusal::kQueueFull);
      return absl::ResourceExhaustedError(absl::StrCat("sequence ", Quote(id), " has max_queue of ",
                                                       max_queue_, " steps waiting; retry later"));
    }
    table_.Hold(id);
    line.push_back(step);
    steps_[step->ticket = next_ticket_++] = step;
    return line.size() == 1;
  }

  absl::StatusOr<std::shared_ptr<const State>> FindState(const Step& step) {
    const MutexLock lock(mutex_);
    if (step.cancelled) return CallerHasLeft();
    if (step.request.step.starts) return nullptr;
    const std::optional<SequenceTable::Entry> entry = table_.Find(step.request.step.id);
    if (!entry) return table_.ExplainAbsence(step.request.step.id);
    return entry->state;
  }

  void Run(const std::shared_ptr<Step>& step) {
    const Request& request = step->request;
    const absl::StatusOr<std::shared_ptr<const State>> state = FindState(*step);
    if (!state.ok()) return Finish(*step, state.status());
    if (request.inputs.tensors.size() < signature().inputs.size()) {
      return Finish(*step, std::vector<Tensor>());
    }
    absl::StatusOr<ValidInputs> inputs =
        wiring_.Complete(request.inputs, request.step, state->get(), max_bytes_);
    if (!inputs.ok()) return Finish(*step, inputs.status());

    const Ticket ticket = inner_->Submit(
        {*std::move(inputs), request.arrival, request.urgency, request.trace,
         Completion([this, step](Result result) { Finish(*step, std::move(result)); }),
         request.caller});
    {
      const MutexLock lock(mutex_);
      step->inner_ticket = ticket;
      if (!step->cancelled) return;
    }
    inner_->Cancel(ticket);
  }

  // The state advances before the reply, since the client may act on that at once.
  void Finish(Step& step, Result result) {
    const SequenceStep& place = step.request.step;
    std::optional<SequenceTable::Entry> before;
    if (result.ok()) {
      const auto next =
          std::make_shared<const State>(result->empty() ? State() : wiring_.TakeState(*result));
      if (absl::Status kept = Advance(step, next, before); !kept.ok()) result = std::move(kept);
    }
    const bool advanced = result.ok();
    std::move(step.request.done)(std::move(result));

    const MutexLock lock(mutex_);
    if (advanced && place.undelivered && *place.undelivered) table_.Restore(place.id, before);
    steps_.erase(step.ticket);
    Line& line = lines_.at(place.id);
    line.pop_front();
    if (!line.empty()) return RunSoon(line.front());
    lines_.erase(place.id);
    table_.Release(place.id, MonotonicNow());
  }

  absl::Status Advance(const Step& step, std::shared_ptr<const State> next,
                       std::optional<SequenceTable::Entry>& before) {
    const Request& request = step.request;
    if (MonotonicNow() > request.urgency.deadline) {
      return absl::DeadlineExceededError("its deadline passed while it ran");
    }
    const MutexLock lock(mutex_);
    if (step.cancelled) return CallerHasLeft();
    before = table_.Find(request.step.id);
    if (!request.step.ends) {
      return table_.Store(request.step.id, {std::move(next), request.caller}, MonotonicNow());
    }
    table_.End(request.step.id);
    return absl::OkStatus();
  }

  // On another thread, or a line of steps that all fail at once would nest without a bound.
  void RunSoon(std::shared_ptr<Step> step) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++dispatched_;
    dispatch_([this, step = std::move(step)] {
      Run(step);
      const MutexLock lock(mutex_);
      if (--dispatched_ == 0) dispatch_ended_.NotifyAll();
    });
  }

  const StateWiring wiring_;
  const int64_t max_bytes_;
  const int64_t max_queue_;
  const Dispatch dispatch_;
  ModelMetrics& metrics_;

  Mutex mutex_;
  SequenceTable table_ ABSL_GUARDED_BY(mutex_);
  absl::node_hash_map<std::string, Line> lines_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Ticket, std::shared_ptr<Step>> steps_ ABSL_GUARDED_BY(mutex_);
  Ticket next_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  int dispatched_ ABSL_GUARDED_BY(mutex_) = 0;
  Condition dispatch_ended_;
  const std::unique_ptr<Servable> inner_;  // Last, since its threads call Finish until it is gone.
};

}  // namespace

absl::StatusOr<LoadedModel> KeepState(LoadedModel model, const SequenceConfig& sequences,
                                      Dispatch dispatch) {
  if (model.info.changes_itself) {
    return absl::InvalidArgumentError(
        "it keeps state in its own buffers, which all sequences would share; export it with that "
        "state as an input and an output");
  }
  ASSIGN_OR_RETURN(StateWiring wiring, StateWiring::Make(model.servable->signature(), sequences),
                   WithContext("`state`", _));
  model.servable =
      std::make_unique<SequenceModel>(model, std::move(wiring), sequences, std::move(dispatch));
  model.info.summary += "; each request is a step of a sequence";
  return model;
}

}  // namespace aotiserve
