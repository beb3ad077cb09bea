#include "runtime/model/registry.h"

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {
namespace {

absl::Status CheckReady(Registry::State state) {
  using enum Registry::State;
  if (state == kLoading) return absl::UnavailableError("the model is still loading");
  if (state == kFailed) {
    return absl::UnavailableError("the model failed to load; see the server's log");
  }
  if (state == kDown) return absl::UnavailableError("the model cannot run; see the server's log");
  if (state == kStopping) return absl::UnavailableError("the server is shutting down");
  return absl::OkStatus();
}

std::string_view Describe(Health health) {
  if (health == Health::kServing) return "it serves again";
  if (health == Health::kDown) return "not ready, until a worker can be started";
  return "liveness fails, since its device is lost or a run is past max_run_time";
}

// Of the outputs whose sizes are known. A request that is split could otherwise ask for any amount.
double PredictOutputSize(const Signature& signature, const ValidInputs& inputs) {
  double bytes = 0;
  for (const TensorSpec& spec : signature.outputs) {
    bytes += static_cast<double>(ByteCount(spec.dtype, spec.ShapeAt(inputs.dims)).value_or(0));
  }
  return bytes;
}

struct Admitted {
  ValidInputs inputs;
  std::vector<size_t> outputs;
};

absl::StatusOr<Admitted> Admit(const Registry::Listing& listing, const Limits& limits,
                               InferCall& call) {
  RETURN_IF_ERROR(CheckReady(listing.state));
  RETURN_IF_ERROR(call.inputs.status());
  const Signature& signature = listing.model->signature();
  Admitted admitted;
  ASSIGN_OR_RETURN(admitted.inputs, ValidateInputs(signature, *std::move(call.inputs)));
  ASSIGN_OR_RETURN(admitted.outputs, SelectOutputs(signature, call.outputs));
  RETURN_IF_ERROR(
      CheckOutputSize(PredictOutputSize(signature, admitted.inputs), limits.max_output_size));
  return admitted;
}

absl::StatusOr<std::vector<NamedTensor>> Select(const Signature& signature, const Limits& limits,
                                                Result result, std::span<const size_t> selected,
                                                std::span<const std::string> names) {
  RETURN_IF_ERROR(result.status());
  double bytes = 0;
  for (const Tensor& output : *result) bytes += static_cast<double>(output.bytes.size());
  RETURN_IF_ERROR(CheckOutputSize(bytes, limits.max_output_size));
  std::vector<NamedTensor> outputs;
  for (const size_t i : selected) {
    outputs.push_back({names.empty() ? signature.outputs[i].name : names[outputs.size()],
                       std::move((*result)[i])});
  }
  return outputs;
}

}  // namespace

Registry::Registry(const std::vector<ModelConfig>& configs, const Limits& limits,
                   prometheus::Registry& metrics)
    : limits_(limits), capacity_(limits) {
  for (const ModelConfig& config : configs) {
    entries_[config.name][config.version] = {std::make_unique<ModelMetrics>(metrics, config),
                                             {config.name, config.version}};
  }
}

absl::StatusOr<std::shared_ptr<Model>> Registry::Load(const ModelConfig& config,
                                                      std::stop_token stop) {
  ASSIGN_OR_RETURN(const auto found, Lookup(config.name, config.version));
  absl::StatusOr<std::shared_ptr<Model>> model =
      Model::Load(config, limits_, *found.second, std::move(stop));
  SetState(config.name, config.version, model.ok() ? State::kReady : State::kFailed,
           model.value_or(nullptr));
  if (!model.ok()) return WithContext(config.name, model.status());
  return model;
}

void Registry::SetState(const std::string& name, int64_t version, State state,
                        std::shared_ptr<Model> model) {
  const MutexLock lock(mutex_);
  Entry& entry = entries_[name][version];
  entry.listing.state = state;
  entry.listing.model = std::move(model);
  if (const Model* loaded = entry.listing.model.get()) {
    entry.metrics->SetInstances(loaded->plan().instances * std::ssize(loaded->plan().devices));
  }
  entry.metrics->SetReady(state == State::kReady);
}

Health Registry::CheckHealth() {
  Health worst = Health::kServing;
  for (const Listing& listing : List()) {
    if (listing.model == nullptr) continue;
    const Health health = listing.model->batcher().health();
    worst = std::max(worst, health);
    const State state = health == Health::kServing ? State::kReady : State::kDown;
    if (state == listing.state) continue;
    SetState(listing.name, listing.version, state, listing.model);
    LOG(WARNING) << listing.name << ": " << Describe(health);
  }
  return worst;
}

void Registry::Drain() {
  const std::vector<Listing> listings = List();
  for (const Listing& listing : listings) {
    SetState(listing.name, listing.version, State::kStopping, listing.model);
  }
  for (const Listing& listing : listings) {
    if (listing.model != nullptr) listing.model->batcher().Drain();
  }
}

std::vector<Registry::Listing> Registry::List() const {
  const MutexLock lock(mutex_);
  std::vector<Listing> listings;
  for (const auto& [name, versions] : entries_) {
    for (const auto& [version, entry] : versions) listings.push_back(entry.listing);
  }
  return listings;
}

absl::StatusOr<std::pair<Registry::Listing, ModelMetrics*>> Registry::Lookup(
    std::string_view name, int64_t version) const {
  const MutexLock lock(mutex_);
  const auto model = entries_.find(name);
  if (model == entries_.end()) {
    std::vector<std::string> names;
    for (const auto& [known, versions] : entries_) names.push_back(known);
    return absl::NotFoundError(
        absl::StrCat("there is no model ", Quote(name), "; ", Choices(names)));
  }
  const Entry* best = nullptr;
  for (const auto& [number, entry] : model->second) {
    if (version != 0 && version != number) continue;
    if (best == nullptr || best->listing.state != State::kReady ||
        entry.listing.state == State::kReady) {
      best = &entry;
    }
  }
  if (best == nullptr) {
    return absl::NotFoundError(absl::StrCat(name, ": there is no version ", version,
                                            "; the highest is ", model->second.rbegin()->first));
  }
  return std::pair(best->listing, best->metrics.get());
}

absl::StatusOr<Registry::Listing> Registry::Find(std::string_view name, int64_t version) const {
  ASSIGN_OR_RETURN(const auto found, Lookup(name, version));
  RETURN_IF_ERROR(WithContext(name, CheckReady(found.first.state)));
  return found.first;
}

void PendingCall::Cancel() const {
  if (const std::shared_ptr<Model> alive = model.lock()) alive->batcher().Cancel(ticket);
}

PendingCall Registry::Infer(InferCall call, ReplyCallback reply) {
  const absl::Time arrival = MonotonicNow();
  const auto found = Lookup(call.model, call.version);
  if (!found.ok()) {
    reply(found.status());
    return {};
  }
  const Listing& listing = found->first;
  auto finish = [reply = std::move(reply), name = listing.name, metrics = found->second,
                 arrival](const absl::StatusOr<InferReply>& result) mutable {
    metrics->OnReply(result.status().code(), MonotonicNow() - arrival);
    result.ok() ? reply(result) : reply(WithContext(name, result.status()));
  };

  absl::StatusOr<Admitted> admitted = Admit(listing, limits_, call);
  if (!admitted.ok()) {
    finish(admitted.status());
    return {};
  }
  const int64_t bytes = std::max(call.message_bytes, BytesOf(admitted->inputs));
  if (const absl::Status room = capacity_.Acquire(bytes); !room.ok()) {
    found->second->OnRefusal(Refusal::kServerFull);
    finish(room);
    return {};
  }
  // The model outlives the completion, since its batcher drains before it goes.
  Completion done([this, bytes, finish = std::move(finish), &signature = listing.model->signature(),
                   version = listing.version, selected = std::move(admitted->outputs),
                   names = std::move(call.outputs)](Result result) mutable {
    capacity_.Release(bytes);
    auto outputs = Select(signature, limits_, std::move(result), selected, names);
    if (!outputs.ok()) return finish(outputs.status());
    finish(InferReply{version, *std::move(outputs), &signature});
  });
  return {listing.model, listing.model->batcher().Submit({std::move(admitted->inputs), arrival,
                                                          call.urgency, std::move(done)})};
}

}  // namespace aotiserve
