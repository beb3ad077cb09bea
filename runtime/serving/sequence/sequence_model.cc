#include "runtime/serving/sequence/sequence_model.h"

#include <list>

#include <absl/container/node_hash_map.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/serving/sequence/sequence_table.h"

namespace aotiserve {
namespace {

class SequenceModel;

struct QueuedStep {
  Request request;
  SequenceModel* model;  // Its request keeps that alive.
  const SequenceKey key = {request.caller.credential, request.step.id};
  Ticket ticket = kNoTicket;
  // The mutex of the sequences guards these.
  Ticket inner_ticket = kNoTicket;
  bool cancelled = false;
  bool follows_failure = false;
};
using Line = std::list<std::shared_ptr<QueuedStep>>;  // Its first step is running.

// What a model shares with one that replaces it with other limits.
struct Sequences {
  Sequences(const SequenceConfig& config, SequenceMetrics metrics)
      : table(config, std::move(metrics)) {}

  Mutex mutex;
  SequenceTable table ABSL_GUARDED_BY(mutex);
  absl::node_hash_map<SequenceKey, Line> lines ABSL_GUARDED_BY(mutex);
};

// They were sent on top of the step before `next`, unless one has started the sequence again.
void FailFollowers(Line::iterator next, Line::iterator end) {
  for (; next != end && !(*next)->request.step.starts; ++next) (*next)->follows_failure = true;
}

// The state stays in this process, so a worker's death loses none. Each sequence has one step at a
// time in the inner model, which batches it with those of other sequences.
class SequenceModel final : public Servable {
 public:
  SequenceModel(LoadedModel& inner, StateWiring wiring, const SequenceConfig& config,
                Dispatch dispatch, std::string weights, const SequenceModel* predecessor)
      : wiring_(std::move(wiring)),
        config_(config),
        weights_(std::move(weights)),
        max_queue_(inner.config.batching.max_queue),
        dispatch_(std::move(dispatch)),
        metrics_(*inner.metrics),
        shared_(predecessor != nullptr && Continues(*predecessor)
                    ? predecessor->shared_
                    : std::make_shared<Sequences>(config, metrics_.AddSequenceSeries())),
        inner_(std::move(inner.servable)) {}

  // The last step's reply lets go of the model while the task that ran it may still be here.
  ~SequenceModel() override {
    const MutexLock lock(shared_->mutex);
    while (dispatched_ > 0) dispatch_ended_.WaitFor(shared_->mutex, std::chrono::seconds(1));
  }

  const Signature& signature() const override { return wiring_.visible(); }
  void Drain() override { inner_->Drain(); }
  int64_t MeasureMemory() const override { return inner_->MeasureMemory(); }

  bool HoldsState() const override {
    const MutexLock lock(shared_->mutex);
    return !shared_->table.empty() || inner_->HoldsState();
  }

  Health health() override {
    {
      const MutexLock lock(shared_->mutex);
      Expire();
    }
    return inner_->health();
  }

  Ticket Submit(Request request) override {
    const auto step = std::make_shared<QueuedStep>(std::move(request), this);
    const absl::StatusOr<bool> is_first = Enqueue(step);
    if (!is_first.ok()) std::move(step->request.done)(is_first.status());
    if (is_first.value_or(false)) Run(step);
    return step->ticket;
  }

  void Cancel(Ticket ticket) override {
    std::shared_ptr<QueuedStep> step;
    Ticket running = kNoTicket;
    {
      const MutexLock lock(shared_->mutex);
      const auto found = steps_.find(ticket);
      if (found == steps_.end()) return;
      Line& line = shared_->lines.at(found->second->key);
      if (line.front() == found->second) {
        found->second->cancelled = true;
        running = found->second->inner_ticket;
      } else {
        step = steps_.extract(found).mapped();
        FailFollowers(line.erase(std::ranges::find(line, step)), line.end());
      }
    }
    if (step == nullptr) return inner_->Cancel(running);
    metrics_.OnRefusal(Refusal::kCancelled);
    std::move(step->request.done)(CallerHasLeft());
  }

 private:
  bool Continues(const SequenceModel& other) const {
    return !weights_.empty() && weights_ == other.weights_ &&
           config_.states == other.config_.states && config_.controls == other.config_.controls;
  }

  void Expire() ABSL_EXCLUSIVE_LOCKS_REQUIRED(shared_->mutex) {
    shared_->table.SetLimits(config_);
    shared_->table.Expire(MonotonicNow());
  }

  // Gives whether no other step of its sequence is before it.
  absl::StatusOr<bool> Enqueue(const std::shared_ptr<QueuedStep>& step) {
    const std::string& id = step->request.step.id;
    if (id.empty() || id.size() > kLongestSequenceId) {
      return Invalid(
          "it keeps state, so each request needs a sequence_id: a number from 1 up, or a text of ",
          kLongestSequenceId, " bytes at most");
    }
    const MutexLock lock(shared_->mutex);
    Expire();
    Line& line = shared_->lines[step->key];
    if (std::ssize(line) > max_queue_) {
      metrics_.OnRefusal(Refusal::kQueueFull);
      return absl::ResourceExhaustedError(absl::StrCat("sequence ", Quote(id), " has max_queue of ",
                                                       max_queue_, " steps waiting; retry later"));
    }
    shared_->table.Hold(step->key);
    step->follows_failure = step->request.step.follows_failure && !step->request.step.starts;
    line.push_back(step);
    steps_[step->ticket = next_ticket_++] = step;
    return line.size() == 1;
  }

  absl::StatusOr<std::shared_ptr<const State>> FindState(const QueuedStep& step) {
    const MutexLock lock(shared_->mutex);
    if (step.cancelled) return CallerHasLeft();
    if (step.follows_failure) {
      return absl::FailedPreconditionError(
          "an earlier step of its sequence has failed, so this one has not run; send both again");
    }
    const std::optional<SequenceTable::Entry> entry = shared_->table.Find(step.key);
    if (step.request.step.starts) {
      if (!entry || entry->owner == step.request.caller.id) return nullptr;
      return Invalid("another caller is using the sequence ", Quote(step.request.step.id),
                     "; choose an id that is unique, such as a UUID");
    }
    if (!entry) return shared_->table.ExplainAbsence(step.key);
    return entry->state;
  }

  void Run(const std::shared_ptr<QueuedStep>& step) {
    const Request& request = step->request;
    const absl::StatusOr<std::shared_ptr<const State>> state = FindState(*step);
    if (!state.ok()) return Finish(*step, state.status());
    if (request.inputs.tensors.size() < signature().inputs.size()) {
      return Finish(*step, std::vector<Tensor>());
    }
    absl::StatusOr<ValidInputs> inputs =
        wiring_.Complete(request.inputs, request.step, state->get(), config_.max_bytes);
    if (!inputs.ok()) return Finish(*step, inputs.status());

    const Ticket ticket = inner_->Submit(
        {*std::move(inputs), request.arrival, request.urgency, request.trace,
         Completion([this, step](Result result) { Finish(*step, std::move(result)); }),
         request.caller, request.results});
    {
      const MutexLock lock(shared_->mutex);
      step->inner_ticket = ticket;
      if (!step->cancelled) return;
    }
    inner_->Cancel(ticket);
  }

  // The state advances before the reply, since the client may act on that at once.
  void Finish(QueuedStep& step, Result result) {
    const SequenceStep& place = step.request.step;
    std::optional<SequenceTable::Entry> before;
    if (result.ok()) {
      const auto next =
          std::make_shared<const State>(result->empty() ? State() : wiring_.TakeState(*result));
      if (absl::Status kept = Advance(step, next, before); !kept.ok()) result = std::move(kept);
    }
    const bool advanced = result.ok();
    if (!advanced) {  // Before the reply, since the client may send this step again at once.
      const MutexLock lock(shared_->mutex);
      Line& line = shared_->lines.at(step.key);
      if (!step.follows_failure) FailFollowers(std::next(line.begin()), line.end());
    }
    std::move(step.request.done)(std::move(result));

    const MutexLock lock(shared_->mutex);
    const bool undone = advanced && place.undelivered && *place.undelivered;
    if (undone) shared_->table.Restore(step.key, before);
    steps_.erase(step.ticket);
    Line& line = shared_->lines.at(step.key);
    line.pop_front();
    if (undone) FailFollowers(line.begin(), line.end());
    if (!line.empty()) return line.front()->model->RunSoon(line.front());
    shared_->lines.erase(step.key);
    shared_->table.Release(step.key, MonotonicNow());
  }

  absl::Status Advance(const QueuedStep& step, std::shared_ptr<const State> next,
                       std::optional<SequenceTable::Entry>& before) {
    const Request& request = step.request;
    if (MonotonicNow() > request.urgency.deadline) {
      return absl::DeadlineExceededError("its deadline passed while it ran");
    }
    const MutexLock lock(shared_->mutex);
    if (step.cancelled) return CallerHasLeft();
    before = shared_->table.Find(step.key);
    if (!request.step.ends) {
      return shared_->table.Store(step.key, {std::move(next), request.caller.id}, MonotonicNow());
    }
    shared_->table.End(step.key);
    return absl::OkStatus();
  }

  // On another thread, or a line of steps that all fail at once would nest without a bound.
  // The caller holds the mutex, which it may know through another model.
  void RunSoon(std::shared_ptr<QueuedStep> step) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    ++dispatched_;
    dispatch_([this, step = std::move(step)] {
      Run(step);
      const MutexLock lock(shared_->mutex);
      if (--dispatched_ == 0) dispatch_ended_.NotifyAll();
    });
  }

  const StateWiring wiring_;
  const SequenceConfig config_;
  const std::string weights_;
  const int64_t max_queue_;
  const Dispatch dispatch_;
  ModelMetrics& metrics_;

  const std::shared_ptr<Sequences> shared_;
  absl::flat_hash_map<Ticket, std::shared_ptr<QueuedStep>> steps_ ABSL_GUARDED_BY(shared_->mutex);
  Ticket next_ticket_ ABSL_GUARDED_BY(shared_->mutex) = 0;
  int dispatched_ ABSL_GUARDED_BY(shared_->mutex) = 0;
  Condition dispatch_ended_;
  const std::unique_ptr<Servable> inner_;  // Last, since its threads call Finish until it is gone.
};

}  // namespace

absl::StatusOr<LoadedModel> KeepState(LoadedModel model, const SequenceConfig& sequences,
                                      Dispatch dispatch, const std::string& weights,
                                      const Servable* predecessor) {
  if (model.info.changes_itself) {
    return absl::InvalidArgumentError(
        "it keeps state in its own buffers, which all sequences would share; export it with that "
        "state as an input and an output");
  }
  ASSIGN_OR_RETURN(StateWiring wiring, StateWiring::Make(model.servable->signature(), sequences),
                   WithContext("`state`", _));
  model.servable =
      std::make_unique<SequenceModel>(model, std::move(wiring), sequences, std::move(dispatch),
                                      weights, dynamic_cast<const SequenceModel*>(predecessor));
  model.info.summary += "; each request is a step of a sequence";
  return model;
}

}  // namespace aotiserve
