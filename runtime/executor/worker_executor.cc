#include "runtime/executor/worker_executor.h"

#include <sys/mman.h>

#include <absl/status/status_macros.h>

namespace aotiserve {

WorkerExecutor::WorkerExecutor(Options options)
    : options_(std::move(options)),
      inputs_(memfd_create("aotiserve-inputs", MFD_CLOEXEC)),
      outputs_(memfd_create("aotiserve-outputs", MFD_CLOEXEC)) {}

absl::StatusOr<std::unique_ptr<WorkerExecutor>> WorkerExecutor::Start(Options options) {
  std::unique_ptr<WorkerExecutor> executor(new WorkerExecutor(std::move(options)));
  RETURN_IF_ERROR(executor->Revive());
  return executor;
}

absl::Status WorkerExecutor::Revive() {
  if (process_ != nullptr) return absl::OkStatus();
  if (options_.stop.stop_requested()) return absl::CancelledError("the server is stopping");
  ASSIGN_OR_RETURN(auto process, WorkerProcess::Start(inputs_, outputs_, options_.check_inputs));
  const Message load = {.kind = Message::Kind::kLoad,
                        .texts = {EncodeLoad(options_.library, options_.device)}};
  ASSIGN_OR_RETURN(Message answer, process->Ask(load, options_.time_limit, options_.stop));
  specs_ = std::move(answer.texts);
  process_ = std::move(process);
  return absl::OkStatus();
}

absl::StatusOr<Message> WorkerExecutor::Ask(const Message& command) {
  RETURN_IF_ERROR(Revive());
  absl::StatusOr<Message> answer = process_->Ask(command, options_.time_limit, options_.stop);
  // A failed kernel breaks its CUDA context for good, and torch does not always say so.
  const bool suspect = !answer.ok() && options_.device.kind == Device::Kind::kCuda;
  if (suspect || !process_->alive()) process_.reset();
  return answer;
}

absl::StatusOr<Outputs> WorkerExecutor::Run(std::span<const StagedInput> inputs) {
  Message command = {.kind = Message::Kind::kRun};
  for (const StagedInput& input : inputs) {
    command.tensors.push_back({.dtype = input.dtype,
                               .shape = input.shape,
                               .strides = input.strides,
                               .offset = static_cast<size_t>(input.bytes.data() - inputs_.data()),
                               .size = input.bytes.size()});
  }
  ASSIGN_OR_RETURN(const Message answer, Ask(command));
  ASSIGN_OR_RETURN(const std::span<std::byte> shared, outputs_.Map(Extent(answer.tensors)));
  Outputs outputs;
  for (const Placement& out : answer.tensors) {
    outputs.emplace_back();
    if (out.present) {
      outputs.back() = Tensor::CopyOf(out.dtype, out.shape, shared.subspan(out.offset));
    }
  }
  return outputs;
}

absl::StatusOr<std::string> WorkerExecutor::DigestWeights() {
  ASSIGN_OR_RETURN(const Message answer, Ask({.kind = Message::Kind::kDigest}));
  return answer.texts.at(0);
}

}  // namespace aotiserve
