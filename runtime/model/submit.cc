#include "runtime/model/submit.h"

#include <absl/status/status_macros.h>

#include "config/text.h"
#include "runtime/signature/claims.h"

namespace aotiserve {
namespace {

// Of the outputs whose sizes are known. A request that is split could otherwise ask for any amount.
double PredictOutputSize(const Signature& signature, const ValidInputs& inputs) {
  double bytes = 0;
  for (const TensorSpec& spec : signature.outputs) {
    bytes += static_cast<double>(ByteCount(spec.dtype, spec.ShapeAt(inputs.dims)).value_or(0));
  }
  return bytes;
}

void ReshapeInputs(const TensorSpecs& specs, std::vector<NamedTensor>& inputs) {
  if (std::ranges::none_of(specs, [](const auto& spec) { return spec.reshape.has_value(); })) {
    return;
  }
  for (auto& [name, tensor] : inputs) {
    const absl::StatusOr<size_t> i = specs.Find(name);
    if (!i.ok()) return;
    if (const auto& reshape = specs[*i].reshape) {
      tensor.shape = Reshape(tensor.shape, reshape->outer, reshape->inner);
    }
  }
}

// What a request wants of the result.
struct Selection {
  std::vector<size_t> outputs;
  std::vector<std::string> names;  // Empty for the signature's.
  bool reshapes = false;
};

absl::StatusOr<std::pair<ValidInputs, Selection>> Admit(const Registry::Listing& listing,
                                                        const Limits& limits, InferCall& call) {
  RETURN_IF_ERROR(listing.CheckReady());
  RETURN_IF_ERROR(call.inputs.status());
  const Signature& signature = listing.model->signature();
  if (call.reshapes) ReshapeInputs(signature.inputs, *call.inputs);
  ASSIGN_OR_RETURN(ValidInputs inputs, ValidateInputs(signature, *std::move(call.inputs)));
  ASSIGN_OR_RETURN(std::vector<size_t> outputs, SelectOutputs(signature, call.outputs));
  RETURN_IF_ERROR(CheckOutputSize(PredictOutputSize(signature, inputs), limits.max_output_size));
  return std::pair(std::move(inputs),
                   Selection{std::move(outputs), std::move(call.outputs), call.reshapes});
}

absl::StatusOr<std::vector<NamedTensor>> Select(const Signature& signature, const Limits& limits,
                                                Result result, const Selection& selection) {
  RETURN_IF_ERROR(result.status());
  double bytes = 0;
  for (const Tensor& output : *result) bytes += static_cast<double>(output.bytes.size());
  RETURN_IF_ERROR(CheckOutputSize(bytes, limits.max_output_size));
  std::vector<NamedTensor> outputs;
  for (const size_t i : selection.outputs) {
    const TensorSpec& spec = signature.outputs[i];
    Tensor& tensor = (*result)[i];
    if (selection.reshapes && spec.reshape) {
      tensor.shape = Reshape(tensor.shape, spec.reshape->inner, spec.reshape->outer);
    }
    outputs.push_back(
        {selection.names.empty() ? spec.name : selection.names[outputs.size()], std::move(tensor)});
  }
  return outputs;
}

}  // namespace

void PendingCall::Cancel() const {
  if (const std::shared_ptr<Model> alive = model.lock()) alive->batcher().Cancel(ticket);
}

PendingCall Submit(const Registry::Listing& listing, Capacity& capacity, InferCall call,
                   ReplyCallback reply) {
  const absl::Time arrival = MonotonicNow();
  auto finish = [reply = std::move(reply), name = listing.name, metrics = listing.metrics.get(),
                 arrival](const absl::StatusOr<InferReply>& result) mutable {
    metrics->OnReply(result.status().code(), MonotonicNow() - arrival);
    result.ok() ? reply(result) : reply(WithContext(name, result.status()));
  };

  auto admitted = Admit(listing, capacity.limits(), call);
  if (!admitted.ok()) {
    finish(admitted.status());
    return {};
  }
  const int64_t bytes = std::max(call.message_bytes, BytesOf(admitted->first));
  if (const absl::Status room = capacity.Acquire(bytes); !room.ok()) {
    listing.metrics->OnRefusal(Refusal::kServerFull);
    finish(room);
    return {};
  }
  // The model and its metrics outlive the completion, since its batcher drains before they go.
  Completion done([&capacity, bytes, finish = std::move(finish),
                   &signature = listing.model->signature(), version = listing.version,
                   selection = std::move(admitted->second)](Result result) mutable {
    capacity.Release(bytes);
    auto outputs = Select(signature, capacity.limits(), std::move(result), selection);
    if (!outputs.ok()) return finish(outputs.status());
    finish(InferReply{version, *std::move(outputs), &signature});
  });
  return {listing.to_cancel, listing.model->batcher().Submit({std::move(admitted->first), arrival,
                                                              call.urgency, std::move(done)})};
}

}  // namespace aotiserve
