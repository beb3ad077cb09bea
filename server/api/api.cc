#include "server/api/api.h"

#include <absl/log/log.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/serving/sequence_model.h"
#include "server/api/classification.h"
#include "server/api/triton_shapes.h"

namespace aotiserve {
namespace {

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
  const Limits& limits;
  InferCall call;
  ReplyCallback callback;
  absl::Time arrival = MonotonicNow();
  Registry::Listing listing;     // Its handle keeps the model alive.
  std::vector<size_t> selected;  // The outputs that the call wants.
  Account::Charge place = {call.account, Account::kRequests};
  Account::Charge request_room = {call.account, Account::kRequestBytes};
  std::optional<Account::Charge> reply_room;
  std::unique_ptr<RequestSpan> span;

  // It leaves the call as it is, since that may have to wait and then meet another model.
  absl::StatusOr<ValidInputs> Validate() {
    if (listing.state == ModelState::kStopping) listing.metrics->OnRefusal(Refusal::kStopping);
    RETURN_IF_ERROR(listing.CheckReady());
    ASSIGN_OR_RETURN(std::vector<NamedTensor> given, call.inputs);
    const Signature& signature = listing.handle->servable->signature();
    if (signature.has_state && call.step.ends && given.empty() && signature.inputs.size() > 0) {
      call.outputs = std::vector<std::string>();
      return ValidInputs();
    }
    if (call.triton_shapes) {
      TritonShapes(listing.handle->config.inputs, signature.inputs).ToModel(given);
    }
    ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(signature, std::move(given)));
    ASSIGN_OR_RETURN(selected, SelectOutputs(signature, call.outputs));
    for (size_t i = 0; i < call.classes.size(); ++i) {
      if (call.classes[i] == 0 || !IsText(signature.outputs[selected[i]].dtype)) continue;
      return absl::InvalidArgumentError(absl::StrCat(signature.outputs.Label(selected[i]),
                                                     " holds text, which has no classification"));
    }
    return inputs;
  }

  absl::Status Admit(const ValidInputs& inputs, double reply_bytes) {
    RETURN_IF_ERROR(CheckReplySize(reply_bytes, limits));
    absl::Status room = place.Resize(1);
    if (room.ok()) room = request_room.Resize(std::max(call.message_bytes, BytesOf(inputs)));
    if (!room.ok()) listing.metrics->OnRefusal(Refusal::kServerFull);
    return room;
  }

  absl::StatusOr<InferReply> MakeReply(Result result) {
    RETURN_IF_ERROR(result.status());
    double bytes = 0;
    for (const Tensor& output : *result) bytes += static_cast<double>(output.bytes.size());
    RETURN_IF_ERROR(CheckReplySize(bytes, limits));
    const Signature& signature = listing.handle->servable->signature();
    const TritonShapes shapes(listing.handle->config.outputs, signature.outputs);
    InferReply reply = {
        .version = listing.version, .signature = &signature, .room = *std::move(reply_room)};
    for (const size_t i : selected) {
      const size_t asked = reply.outputs.size();
      const std::string& name =
          call.outputs.empty() ? signature.outputs[i].name : call.outputs[asked];
      Tensor& tensor = (*result)[i];
      if (call.triton_shapes) tensor.shape = shapes.ToClient(i, tensor.shape);
      if (asked < call.classes.size() && call.classes[asked] > 0) {
        ASSIGN_OR_RETURN(tensor, Classify(*listing.handle, i, tensor, call.classes[asked],
                                          limits.max_output_size));
      }
      reply.outputs.push_back({name, std::move(tensor)});
    }
    return reply;
  }

  void Reply(Result result) {
    // Now, since the client may send its next request as soon as it has this reply.
    place.Resize(0).IgnoreError();
    request_room.Resize(0).IgnoreError();
    absl::StatusOr<InferReply> reply = MakeReply(std::move(result));
    listing.metrics->OnReply(reply.status().code(), MonotonicNow() - arrival);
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
  }
};

PendingCall Api::Infer(InferCall call, ReplyCallback reply) {
  // No limit counts an id. This much of it is still refused where it matters.
  if (call.step.id.size() > kLongestSequenceId) {
    call.step.id.erase(kLongestSequenceId + 1).shrink_to_fit();
  }
  return Start({limits_, std::move(call), std::move(reply)});
}

PendingCall Api::Start(Exchange exchange) {
  InferCall& call = exchange.call;
  absl::StatusOr<Registry::Listing> listing =
      call.decoded.ok() ? registry_.Lookup(call.model, call.version) : call.decoded;
  if (!listing.ok()) {  // An unknown name makes no metric series and no throttle.
    LogFailedRequest("", listing.status(), call.trace);
    exchange.callback(listing.status()).IgnoreError();
    return {};
  }
  exchange.listing = *std::move(listing);
  const ServableHandle model = exchange.listing.handle;
  if (tracer_ != nullptr && !exchange.reply_room) {
    exchange.span =
        tracer_->StartRequest(exchange.listing.name, exchange.listing.version, call.trace);
    call.trace.span = exchange.span.get();
  }
  absl::StatusOr<ValidInputs> inputs = exchange.Validate();
  const double reply_bytes =
      inputs.ok() ? PredictOutputSize(model->servable->signature(), *inputs) : 0;
  if (const absl::Status admitted =
          inputs.ok() ? exchange.Admit(*inputs, reply_bytes) : inputs.status();
      !admitted.ok()) {
    exchange.Reply(admitted);
    return {};
  }
  const bool has_state = model->servable->signature().has_state;
  if (has_state) call.step.undelivered = std::make_shared<bool>();
  if (!has_state && !call.step.id.empty()) WarnOfSequence(exchange.listing.name);
  if (!exchange.reply_room) {
    // A step takes its room after its run, since a wait here could put steps out of order.
    const auto bytes = has_state ? 0 : static_cast<int64_t>(reply_bytes);
    std::optional<Account::Charge> room = call.account->ReserveReply(bytes);
    if (!room) return StartWhenThereIsRoom(std::move(exchange), bytes);
    exchange.reply_room.emplace(*std::move(room));
  }
  const CallerId caller = call.account->caller();
  SequenceStep step = call.step;
  Request request = {*std::move(inputs),
                     exchange.arrival,
                     call.urgency,
                     call.trace,
                     Completion([exchange = std::move(exchange)](Result result) mutable {
                       exchange.Reply(std::move(result));
                     }),
                     caller,
                     std::move(step)};
  return {model, model->servable->Submit(std::move(request)), model->config.batching.max_queue};
}

PendingCall Api::StartWhenThereIsRoom(Exchange exchange, int64_t reply_bytes) {
  struct Shared {
    Mutex mutex;
    bool cancelled ABSL_GUARDED_BY(mutex) = false;
    PendingCall started ABSL_GUARDED_BY(mutex);
  };
  const auto shared = std::make_shared<Shared>();
  const std::shared_ptr<Account::Call> account = exchange.call.account;
  // Without its handle, so that a reload never waits for a client.
  const int64_t max_queue =
      std::exchange(exchange.listing.handle, nullptr)->config.batching.max_queue;
  const uint64_t id = account->WaitForReplyRoom(
      reply_bytes,
      [this, shared, exchange = std::move(exchange)](absl::StatusOr<Account::Charge> room) mutable {
        if (!room.ok()) return exchange.Reply(room.status());
        exchange.reply_room.emplace(*std::move(room));
        const PendingCall started = Start(std::move(exchange));
        {
          const MutexLock lock(shared->mutex);
          shared->started = started;
          if (!shared->cancelled) return;
        }
        started.Cancel();
      });
  return {.max_queue = max_queue, .stop_waiting = [shared, account, id] {
            account->StopWaiting(id);
            PendingCall started;
            {
              const MutexLock lock(shared->mutex);
              shared->cancelled = true;
              started = shared->started;
            }
            started.Cancel();
          }};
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
    if (!only_ready || model.state == ModelState::kReady) models.push_back(model);
  }
  return models;
}

absl::StatusOr<ServableHandle> Api::FindReady(std::string_view name,
                                              std::optional<int64_t> version) const {
  return registry_.FindReady(name, version);
}

std::vector<ServableHandle> Api::FindAllReady() const {
  std::vector<ServableHandle> models;
  for (const Registry::Listing& one : ListReady("", {})) {
    if (!models.empty() && models.back()->config.name == one.name) models.pop_back();
    models.push_back(one.handle);
  }
  return models;
}

std::vector<Registry::Listing> Api::ListReady(std::string_view name,
                                              std::optional<int64_t> version) const {
  std::vector<Registry::Listing> ready = registry_.List();
  std::erase_if(ready, [&](const Registry::Listing& one) {
    return one.state != ModelState::kReady || (!name.empty() && one.name != name) ||
           (version && one.version != version);
  });
  return ready;
}

absl::Status Api::CheckModel(std::string_view name, std::optional<int64_t> version) const {
  return FindReady(name, version).status();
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
  if (control_ == nullptr) {
    return absl::PermissionDeniedError(
        "clients may not load or unload models; start the server with --model-control");
  }
  if (IsPrintableName(name)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("there is no model ", Quote(name)));
}

void Api::LoadModel(const std::string& name, std::span<const std::string> parameters,
                    Loader::Done done) {
  if (const absl::Status allowed = CheckControl(name); !allowed.ok()) return done(allowed);
  if (parameters.empty()) return control_->Enable(name, std::move(done));
  done(absl::InvalidArgumentError(absl::StrCat(
      "the parameter ", Quote(parameters[0]),
      " is not supported; a load takes its files and settings from the server's own")));
}

void Api::UnloadModel(const std::string& name, Loader::Done done) {
  if (const absl::Status allowed = CheckControl(name); !allowed.ok()) return done(allowed);
  control_->Disable(name, std::move(done));
}

}  // namespace aotiserve
