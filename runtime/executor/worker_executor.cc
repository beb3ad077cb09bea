#include "runtime/executor/worker_executor.h"

#include <absl/status/status_macros.h>

namespace aotiserve {

absl::StatusOr<std::span<std::byte>> WorkerExecutor::Reserve(size_t bytes) {
  return worker_->lane(lane_).inputs.Map(bytes);
}

absl::StatusOr<Outputs> WorkerExecutor::Run(std::span<const StagedInput> inputs) {
  Lane& lane = worker_->lane(lane_);
  const Message command = {.kind = Message::Kind::kRun,
                           .tensors = Place(inputs, lane.inputs.data())};
  ASSIGN_OR_RETURN(const Message answer, worker_->Ask(lane_, command, solitary_));
  ASSIGN_OR_RETURN(const std::span<std::byte> shared, lane.outputs.Map(Extent(answer.tensors)));
  Outputs outputs;
  for (const Placement& out : answer.tensors) {
    outputs.emplace_back();
    if (out.present) outputs.back() = {out.dtype, out.shape, shared.subspan(out.offset, out.size)};
  }
  return outputs;
}

absl::StatusOr<WarmUpReport> WorkerExecutor::WarmUp(const WarmUpPlan& plan) {
  const Message command = {.kind = Message::Kind::kWarmUp, .texts = {Encode(plan)}};
  ASSIGN_OR_RETURN(const Message answer, worker_->Ask(lane_, command, /*solitary=*/true));
  return Decode<WarmUpReport>(answer.texts.at(0));
}

absl::StatusOr<std::string> WorkerExecutor::DigestWeights() {
  ASSIGN_OR_RETURN(const Message answer,
                   worker_->Ask(lane_, {.kind = Message::Kind::kDigest}, /*solitary=*/true));
  return answer.texts.at(0);
}

}  // namespace aotiserve
