#include "server/api/api.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/batching/gather.h"
#include "runtime/lifecycle/checksums.h"
#include "runtime/serving/compiled_model.h"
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

// Adds up the outputs whose sizes are known. A split request could otherwise ask for any amount.
double PredictOutputSize(const Signature& signature, const ValidInputs& inputs) {
  double bytes = 0;
  for (const TensorSpec& spec : signature.outputs) {
    bytes += static_cast<double>(ByteCount(spec.dtype, spec.ShapeAt(inputs.dims)).value_or(0));
  }
  return bytes;
}

// One call to a listed model, from its arrival to its reply.
struct Exchange {
  Registry::Listing listing;  // Its handle keeps the model alive.
  const Limits& limits;
  InferCall call;
  ReplyCallback callback;
  absl::Time arrival = MonotonicNow();
  std::vector<size_t> selected;  // The outputs that the call wants.

  absl::StatusOr<ValidInputs> Validate() {
    if (listing.state == ModelState::kStopping) listing.metrics->OnRefusal(Refusal::kStopping);
    RETURN_IF_ERROR(listing.CheckReady());
    RETURN_IF_ERROR(call.inputs.status());
    const Signature& signature = listing.handle->servable->signature();
    if (call.triton_shapes) {
      TritonShapes(listing.handle->config.inputs, signature.inputs).ToModel(*call.inputs);
    }
    ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(signature, *std::move(call.inputs)));
    ASSIGN_OR_RETURN(selected, SelectOutputs(signature, call.outputs));
    const double bytes = PredictOutputSize(signature, inputs);
    RETURN_IF_ERROR(CheckOutputSize(bytes, limits.max_output_size).status());
    return inputs;
  }

  absl::StatusOr<InferReply> MakeReply(Result result) const {
    RETURN_IF_ERROR(result.status());
    double bytes = 0;
    for (const Tensor& output : *result) bytes += static_cast<double>(output.bytes.size());
    RETURN_IF_ERROR(CheckOutputSize(bytes, limits.max_output_size).status());
    const Signature& signature = listing.handle->servable->signature();
    const TritonShapes shapes(listing.handle->config.outputs, signature.outputs);
    InferReply reply = {.version = listing.version, .signature = &signature};
    for (const size_t i : selected) {
      const std::string& name =
          call.outputs.empty() ? signature.outputs[i].name : call.outputs[reply.outputs.size()];
      Tensor& tensor = (*result)[i];
      if (call.triton_shapes) tensor.shape = shapes.ToClient(i, tensor.shape);
      reply.outputs.push_back({name, std::move(tensor)});
    }
    return reply;
  }

  void Reply(Result result) {
    absl::StatusOr<InferReply> reply = MakeReply(std::move(result));
    listing.metrics->OnReply(reply.status().code(), MonotonicNow() - arrival);
    if (!reply.ok()) reply = WithContext(listing.name, reply.status());
    if (!reply.ok()) LogFailedRequest(listing.name, reply.status(), call.trace);
    callback(reply);
  }
};

}  // namespace

PendingCall Api::Infer(InferCall call, ReplyCallback reply) {
  absl::StatusOr<Registry::Listing> listing =
      call.decoded.ok() ? registry_.Lookup(call.model, call.version) : call.decoded;
  if (!listing.ok()) {  // An unknown name makes no metric series and no throttle.
    LogFailedRequest("", listing.status(), call.trace);
    reply(listing.status());
    return {};
  }
  const ServableHandle model = listing->handle;
  Exchange exchange = {*std::move(listing), limits_, std::move(call), std::move(reply)};
  absl::StatusOr<ValidInputs> inputs = exchange.Validate();
  if (!inputs.ok()) {
    exchange.Reply(inputs.status());
    return {};
  }
  const int64_t bytes = std::max(exchange.call.message_bytes, BytesOf(*inputs));
  if (const absl::Status room = AcquireRoom(bytes); !room.ok()) {
    model->metrics->OnRefusal(Refusal::kServerFull);
    exchange.Reply(room);
    return {};
  }
  Request request = {
      *std::move(inputs), exchange.arrival, exchange.call.urgency, exchange.call.trace,
      Completion([this, bytes, exchange = std::move(exchange)](Result result) mutable {
        ReleaseRoom(bytes);
        exchange.Reply(std::move(result));
      })};
  return {model, model->servable->Submit(std::move(request)), model->config.batching.max_queue};
}

absl::Status Api::AcquireRoom(int64_t bytes) {
  const MutexLock lock(mutex_);
  if (requests_ >= limits_.max_concurrent_streams) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is full, at max_concurrent_streams of ",
                     limits_.max_concurrent_streams, "; retry later"));
  }
  if (bytes > limits_.max_queue_bytes - bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server has no room for it within its max_queue_bytes of ",
                     limits_.max_queue_bytes, "; retry later"));
  }
  ++requests_;
  bytes_ += bytes;
  return absl::OkStatus();
}

void Api::ReleaseRoom(int64_t bytes) {
  const MutexLock lock(mutex_);
  --requests_;
  bytes_ -= bytes;
}

ServerDescription Api::DescribeServer() {
  return {
      "aotiserve", AOTISERVE_VERSION, {"model_configuration", "model_repository", "statistics"}};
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
  ASSIGN_OR_RETURN(const Registry::Listing found, registry_.Lookup(name, version));
  RETURN_IF_ERROR(WithContext(name, found.CheckReady()));
  return found.handle;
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

ServableFactory MakeFactory(const Limits& limits, Dispatch dispatch) {
  return [limits, dispatch = std::move(dispatch)](
             const ModelConfig& config, auto metrics,
             std::stop_token stop) -> absl::StatusOr<LoadedModel> {
    RETURN_IF_ERROR(config.problem);
    RETURN_IF_ERROR(VerifyChecksums(config));
    absl::StatusOr<LoadedModel> model =
        LoadCompiledModel(config, limits, std::move(metrics), dispatch, std::move(stop));
    if (!model.ok()) return model;
    const Signature& signature = model->servable->signature();
    TritonShapes(config.inputs, signature.inputs).Warn(model->info.warnings);
    TritonShapes(config.outputs, signature.outputs).Warn(model->info.warnings);
    return model;
  };
}

}  // namespace aotiserve
