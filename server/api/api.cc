#include "server/api/api.h"

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/executor/executor.h"
#include "runtime/serving/sequence/sequence_model.h"
#include "server/api/classification.h"
#include "server/api/triton_shapes.h"

namespace aotiserve {
namespace {

// As JSON, this much takes about a millisecond.
constexpr int64_t kMostBytesEncodedAtOnce = 64 << 10;

std::vector<Shape> AsClientsSee(std::span<const TensorConfig> configs, const TensorSpecs& specs) {
  const TritonShapes shapes(configs, specs);
  std::vector<Shape> all;
  for (size_t i = 0; i < specs.size(); ++i) {
    all.push_back(shapes.ToClient(i, specs[i].StaticShape()));
  }
  return all;
}

// A split request could otherwise ask for any amount.
double PredictOutputSize(const Signature& signature, const ValidInputs& inputs) {
  const bool only_ends_a_sequence = inputs.dims.size() < signature.dims.size();
  return only_ends_a_sequence ? 0 : OutputBytes(signature, inputs.dims);
}

absl::Status CheckReplySize(double bytes, const Limits& limits) {
  const absl::Status fits = CheckOutputSize(bytes, limits.max_output_size).status();
  return fits.ok() ? fits : TooLarge(fits.message());
}

}  // namespace

// One inference call, from its arrival to its reply.
struct Api::Exchange {
  Api& api;
  InferCall call;
  ReplyCallback callback;
  Registry::Listing listing;  // Its handle keeps the model alive.
  std::vector<Registry::Listing> shadows;
  std::vector<Tensor> inputs_for_shadows;
  const Limits& limits = api.limits();
  absl::Time arrival = MonotonicNow() - call.waited_for_load;
  ComputeClock compute;
  std::vector<size_t> selected;  // The outputs that the call wants.
  Budget::Charge place = {call.budget, Budget::kRequests};
  Budget::Charge request_room = {call.budget, Budget::kRequestBytes};
  Budget::Results results = Budget::Results(call.budget, call.reply_expansion);
  std::unique_ptr<RequestSpan> span;

  const LoadedModel& model() const { return listing.handle->For(call.route); }

  absl::StatusOr<ValidInputs> Validate() {
    if (listing.state == ModelState::kStopping) listing.metrics->OnRefusal(Refusal::kStopping);
    if (!listing.TakesRequests()) return listing.CheckReady();  // An idle one has no `inputs`.
    ASSIGN_OR_RETURN(std::vector<NamedTensor> given, std::move(call.inputs));
    const Signature& signature = model().servable->signature();
    if (signature.has_state && call.step.ends && given.empty() && signature.inputs.size() > 0) {
      call.outputs = std::vector<std::string>();
      return ValidInputs();
    }
    if (call.triton_shapes) {
      TritonShapes(model().config.inputs, signature.inputs).ToModel(given);
    }
    ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(signature, std::move(given)));
    ASSIGN_OR_RETURN(selected, SelectOutputs(signature, call.outputs));
    for (size_t i = 0; i < call.classes.size(); ++i) {
      if (call.classes[i] == 0 || !IsText(signature.outputs[selected[i]].dtype)) continue;
      return Invalid(signature.outputs.Label(selected[i]),
                     " holds text, which has no classification");
    }
    return inputs;
  }

  absl::Status Admit(const ValidInputs& inputs) {
    const double reply_bytes = PredictOutputSize(model().servable->signature(), inputs);
    RETURN_IF_ERROR(CheckReplySize(reply_bytes, limits));
    RETURN_IF_ERROR(results.CheckSize(reply_bytes));
    absl::Status room = place.Resize(1);
    const int64_t bytes = std::max(call.message_bytes, BytesOf(inputs.tensors));
    if (room.ok()) room = request_room.Resize(bytes);
    if (!room.ok()) listing.metrics->OnRefusal(Refusal::kServerFull);
    return room;
  }

  absl::StatusOr<InferReply> MakeReply(Result result) {
    RETURN_IF_ERROR(result.status());
    RETURN_IF_ERROR(CheckReplySize(static_cast<double>(BytesOf(*result)), limits));
    const Signature& signature = model().servable->signature();
    const TritonShapes shapes(model().config.outputs, signature.outputs);
    InferReply reply = {
        .version = listing.version, .signature = &signature, .room = std::move(results)};
    for (const size_t i : selected) {
      const size_t asked = reply.outputs.size();
      const std::string& name =
          call.outputs.empty() ? signature.outputs[i].name : call.outputs[asked];
      Tensor& tensor = (*result)[i];
      if (call.triton_shapes) tensor.shape = shapes.ToClient(i, tensor.shape);
      if (asked < call.classes.size() && call.classes[asked] > 0) {
        ASSIGN_OR_RETURN(tensor,
                         Classify(model(), i, tensor, call.classes[asked], limits.max_output_size));
      }
      reply.outputs.push_back({name, std::move(tensor)});
    }
    return reply;
  }

  void Account(absl::StatusCode code) const {
    const absl::Duration took = MonotonicNow() - arrival;
    listing.metrics->OnReply(code, took);
    if (call.trace.compute == nullptr) return;
    const absl::Duration since_load = took - call.waited_for_load;
    const absl::Duration ran = std::min(compute.total(), since_load);
    const Receipt receipt = {listing.version, call.waited_for_load, since_load - ran, ran};
    if (call.receipt != nullptr) *call.receipt = receipt;
    api.Log(call, code, receipt);
  }

  void Reply(Result result) {
    // Now, since the client may send its next request as soon as it has this reply.
    place.Resize(0).IgnoreError();
    request_room.Resize(0).IgnoreError();
    std::vector<Shadows::Copy> copies;
    if (result.ok() && !shadows.empty()) {
      copies = api.shadows_.Draw(shadows, call.route, model().servable->signature(),
                                 std::exchange(inputs_for_shadows, {}), *result);
    }
    absl::StatusOr<InferReply> reply = MakeReply(std::move(result));
    Account(reply.status().code());
    absl::Status status = reply.status();
    if (status.ok()) {
      status = callback(std::move(reply));
    } else {
      status = WithContext(listing.name, status);
      TraceContext trace = call.trace;
      const std::optional<std::string> cause = PrivateCauseOf(status);
      const std::string id = cause && trace.id.empty() ? NewRequestId() : "";
      if (!id.empty()) trace.id = id;
      LogFailedRequest(listing.name, status, trace);
      if (cause) {
        status = {status.code(),
                  absl::StrCat(status.message(),
                               "; the server's log has the cause, under the request id ",
                               Quote(trace.id))};
      }
      callback(status).IgnoreError();
    }
    if (call.step.undelivered) *call.step.undelivered = !status.ok();
    if (span) span->End(status);
    for (Shadows::Copy& copy : copies) api.shadows_.Run(std::move(copy));
  }

  static void Finish(std::unique_ptr<Exchange> self, Result result) {
    const int64_t bytes = result.ok() ? BytesOf(*result) : 0;
    const Dispatch* slow_threads = self->call.slow_threads;
    // A sequence must know at once whether its step's reply could be sent.
    if (slow_threads == nullptr || bytes <= kMostBytesEncodedAtOnce ||
        self->call.step.undelivered) {
      return self->Reply(std::move(result));
    }
    // Now, or the model could run far ahead of the encoder within the budget.
    self->results.SetReplySize(bytes * self->call.reply_expansion).IgnoreError();
    (*slow_threads)([self = std::move(self), result = std::move(result)]() mutable {
      self->Reply(std::move(result));
    });
  }
};

absl::StatusOr<Caller> Api::Identify(const Caller& peer, Headers header) const {
  ASSIGN_OR_RETURN(const std::string_view key,
                   keys_.Check(keys_.are_needed() ? header("authorization") : ""));
  return peer.With(key, config_.caller_header.empty() ? "" : header(config_.caller_header));
}

PendingCall Api::Infer(InferCall asked, ReplyCallback reply) {
  if (asked.lot.key.empty()) asked.lot.key = asked.step.id.substr(0, kLongestSequenceId);
  std::vector<Registry::Listing> shadows;
  absl::StatusOr<Registry::Listing> listing =
      asked.decoded.ok() ? registry_.Route(asked.model, asked.version, asked.lot, shadows)
                         : asked.decoded;
  if (!listing.ok()) {  // An unknown name makes no metric series and no throttle.
    LogFailedRequest("", listing.status(), asked.trace);
    Log(asked, listing.status().code(), {.load = asked.waited_for_load});
    reply(listing.status()).IgnoreError();
    return {};
  }
  if (asked.inputs.ok() && listing->state == ModelState::kIdle) {
    const absl::Time since = MonotonicNow();
    const absl::Time deadline = std::min(asked.urgency.deadline, since + asked.urgency.timeout);
    return AfterLoading(listing->CheckReady(), deadline,
                        [this, since, call = std::move(asked),
                         callback = std::move(reply)](const absl::Status& loaded) mutable {
                          call.waited_for_load += MonotonicNow() - since;
                          if (!loaded.ok()) call.inputs = loaded;
                          return Infer(std::move(call), std::move(callback));
                        });
  }
  return Submit(std::make_unique<Exchange>(*this, std::move(asked), std::move(reply),
                                           *std::move(listing), std::move(shadows)));
}

PendingCall Api::AfterLoading(const absl::Status& why, absl::Time deadline, Resume resume) {
  // Its caller may leave before it is resumed, meanwhile, or afterwards.
  struct Sequel {
    Mutex mutex;
    bool has_left ABSL_GUARDED_BY(mutex) = false;
    PendingCall call ABSL_GUARDED_BY(mutex);
  };
  const auto sequel = std::make_shared<Sequel>();
  const auto stop_waiting = services_.waiting_room->Add(
      IdleModelIn(why).value_or(ModelId()), deadline,
      [sequel, go_on = std::move(resume)](const absl::Status& loaded) mutable {
        const PendingCall call = go_on(loaded);
        {
          const MutexLock lock(sequel->mutex);
          sequel->call = call;
          if (!sequel->has_left) return;
        }
        call.Cancel();
      });
  return {.leave = [sequel, stop_waiting] {
    PendingCall call;
    {
      const MutexLock lock(sequel->mutex);
      sequel->has_left = true;
      call = sequel->call;
    }
    stop_waiting();
    call.Cancel();
  }};
}

void Api::Log(const InferCall& call, absl::StatusCode code, const Receipt& receipt) const {
  const bool is_slow = receipt.Total() > config_.slow_request;
  if (is_slow || config_.access_log) LogRequest(call.model, code, receipt, call.trace.id, is_slow);
}

PendingCall Api::Submit(std::unique_ptr<Exchange> exchange) {
  InferCall& call = exchange->call;
  const bool logs = config_.access_log || config_.slow_request != absl::InfiniteDuration();
  if (logs || call.receipt != nullptr) call.trace.compute = &exchange->compute;
  // No limit counts an id. This much of it is still refused where it matters.
  if (call.step.id.size() > kLongestSequenceId) {
    call.step.id.erase(kLongestSequenceId + 1).shrink_to_fit();
  }
  const Registry::Listing& listed = exchange->listing;
  if (services_.tracer != nullptr) {
    exchange->span = services_.tracer->StartRequest(listed.name, listed.version, call.trace);
    call.trace.span = exchange->span.get();
  }
  absl::StatusOr<ValidInputs> inputs = exchange->Validate();
  if (const absl::Status admitted = inputs.ok() ? exchange->Admit(*inputs) : inputs.status();
      !admitted.ok()) {
    exchange->Reply(admitted);
    return {};
  }

  if (!exchange->shadows.empty()) exchange->inputs_for_shadows = inputs->tensors;
  // The reply may come before Submit returns.
  const ServableHandle model(listed.handle, &exchange->model());
  const bool has_state = model->servable->signature().has_state;
  if (has_state) call.step.undelivered = std::make_shared<bool>();
  if (!has_state && !call.step.id.empty()) WarnOfSequence(listed.name);
  Exchange& kept = *exchange;
  Completion done([exchange = std::move(exchange)](Result result) mutable {
    Exchange::Finish(std::move(exchange), std::move(result));
  });
  const Ticket ticket = model->servable->Submit({.inputs = *std::move(inputs),
                                                 .arrival = kept.arrival,
                                                 .urgency = call.urgency,
                                                 .trace = call.trace,
                                                 .done = std::move(done),
                                                 .caller = call.budget->caller(),
                                                 .results = &kept.results,
                                                 .step = call.step});
  return {model, ticket, model->config.batching.max_queue};
}

void Api::WarnOfSequence(const std::string& model) {
  const MutexLock lock(mutex_);
  LOG_IF(WARNING, warned_of_sequences_.insert(model).second)
      << model << ": a request has a sequence_id, but this model keeps no state, so each request "
      << "is answered alone; `state` in the manifest would keep some";
}

std::vector<ModelStatus> Api::ListModels(bool only_ready) const {
  std::vector<ModelStatus> models;
  for (const ModelStatus& model : registry_.List()) {
    if (!only_ready || model.TakesRequests()) models.push_back(model);
  }
  return models;
}

absl::StatusOr<ServableHandle> Api::FindReady(std::string_view name, std::optional<int64_t> version,
                                              const Lot* lot) const {
  return registry_.FindReady(name, version, lot);
}

std::vector<ServableHandle> Api::FindAllReady() const {
  std::vector<ServableHandle> models;
  for (const Registry::Listing& base : registry_.ListBases()) {
    if (base.state == ModelState::kReady) models.push_back(base.handle);
  }
  return models;
}

std::vector<Registry::Listing> Api::ListReady(std::string_view name,
                                              std::optional<int64_t> version) const {
  std::vector<Registry::Listing> ready = registry_.List();
  std::erase_if(ready, [&](const Registry::Listing& one) {
    return !one.TakesRequests() || (!name.empty() && one.name != name) ||
           (version && one.version != version);
  });
  return ready;
}

absl::Status Api::CheckModel(std::string_view name, std::optional<int64_t> version) const {
  const absl::Status found = FindReady(name, version).status();
  return IdleModelIn(found) ? absl::OkStatus() : found;
}

absl::StatusOr<ModelDescription> Api::DescribeModel(std::string_view name,
                                                    std::optional<int64_t> version) const {
  ASSIGN_OR_RETURN(const ServableHandle model, FindReady(name, version));
  std::vector<int64_t> versions;
  for (const ModelStatus& one : ListReady(name, version)) versions.push_back(one.version);
  const Signature& signature = model->servable->signature();
  return ModelDescription{model->config,
                          model->info,
                          versions,
                          signature,
                          AsClientsSee(model->config.inputs, signature.inputs),
                          AsClientsSee(model->config.outputs, signature.outputs)};
}

absl::StatusOr<std::vector<ModelStatistics>> Api::GetStatistics(
    std::string_view name, std::optional<int64_t> version) const {
  RETURN_IF_ERROR(name.empty() ? absl::OkStatus() : CheckModel(name, version));
  std::vector<ModelStatistics> all;
  for (const Registry::Listing& one : ListReady(name, version)) {
    all.push_back({one.name, one.version, one.metrics->statistics()});
  }
  return all;
}

absl::Status Api::CheckControl(const std::string& name) const {
  if (services_.control == nullptr) {
    return absl::PermissionDeniedError(
        "clients may not load or unload models; start the server with --model-control");
  }
  if (IsPrintableName(name)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("there is no model ", Quote(name)));
}

void Api::LoadModel(const std::string& name, std::span<const std::string> parameters,
                    Loader::Done done) {
  if (const absl::Status allowed = CheckControl(name); !allowed.ok()) return done(allowed);
  if (parameters.empty()) return services_.control->Enable(name, std::move(done));
  done(Invalid("the parameter ", Quote(parameters[0]),
               " is not supported; a load takes its files and settings from the server's own"));
}

void Api::UnloadModel(const std::string& name, Loader::Done done) {
  if (const absl::Status allowed = CheckControl(name); !allowed.ok()) return done(allowed);
  services_.control->Disable(name, std::move(done));
}

}  // namespace aotiserve
