// The code that runs inside a worker process.
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include <absl/strings/str_cat.h>

#include "runtime/base/resources.h"
#include "runtime/executor/worker/channel.h"

namespace aotiserve {
namespace {

FailureOr<Message> WarmUp(Executor& executor, Lane& lane, const WarmUpPlan& plan) {
  ASSIGN_OR_FAIL(const WarmUpReport, report, executor.WarmUp(plan));
  RETURN_IF_FAILED(lane.inputs.Map(plan.MostBytes()));  // Pinning is slow.
  return Message{.texts = {Encode(report)}};
}

FailureOr<Message> Run(Executor& executor, Lane& lane, const Layout& placed) {
  ASSIGN_OR_FAIL(const auto, staging, lane.inputs.Map(Extent(placed)));
  ASSIGN_OR_FAIL(const Outputs, outputs, executor.Run(Locate(placed, staging)));

  Message answer;
  size_t end = 0;
  for (const std::optional<Tensor>& output : outputs) {
    answer.tensors.push_back({.present = false});
    if (!output) continue;
    answer.tensors.back() = {.dtype = output->dtype,
                             .shape = output->shape,
                             .offset = end,
                             .size = output->bytes.size()};
    end += output->bytes.size();
  }
  ASSIGN_OR_FAIL(const auto, shared, lane.outputs.Map(end));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) std::ranges::copy(outputs[i]->bytes, shared.data() + answer.tensors[i].offset);
  }
  return answer;
}

FailureOr<Message> Shrink(Executor& executor, Lane& lane, size_t warm_bytes) {
  executor.Shrink();
  RETURN_IF_FAILED(lane.outputs.ShrinkTo(0));
  RETURN_IF_FAILED(lane.inputs.ShrinkTo(warm_bytes));
  return Message();
}

FailureOr<Message> Digest(const LoadedLibrary& model) {
  ASSIGN_OR_FAIL(const uint32_t, digest, model.digest_weights());
  return Message{.texts = {absl::StrCat(digest)}};
}

void Answer(int socket, FailureOr<Message> answer) {
  if (!answer.ok()) answer = Message{.failure = answer.failure()};
  if (!Send(socket, answer.value())) _exit(0);
}

void ServeLane(const LoadedLibrary& model, int index) {
  const int socket = WorkerSocket(index);
  Executor& executor = *model.instances[index];
  Lane lane(socket + 1, socket + 2);
  lane.inputs.PinFor(executor);
  size_t warm_bytes = 0;
  while (const std::optional<Message> command = Receive(socket)) {
    if (command->kind == Message::Kind::kRun) {
      Answer(socket, Run(executor, lane, command->tensors));
    } else if (command->kind == Message::Kind::kWarmUp) {
      const auto plan = Decode<WarmUpPlan>(command->texts.at(0));
      warm_bytes = plan.MostBytes();
      Answer(socket, WarmUp(executor, lane, plan));
    } else if (command->kind == Message::Kind::kShrink) {
      Answer(socket, Shrink(executor, lane, warm_bytes));
    } else {
      Answer(socket, Digest(model));
    }
  }
}

// A worker that is stuck in a load or a run never reads its socket, and must still not outlive the
// server.
void TrimHeapUntilTheServerEnds() {
  pollfd hang_up = {.fd = WorkerSocket(0), .events = POLLRDHUP};
  const timespec interval = absl::ToTimespec(kTrimInterval);
  while (TEMP_FAILURE_RETRY(ppoll(&hang_up, 1, &interval, nullptr)) == 0) {
    ReturnFreeMemory(kKeptHeap);
  }
  _exit(0);
}

}  // namespace

void WorkerMain(decltype(&LoadLibrary) load) {
  prctl(PR_SET_NAME, "aotiserve-work");
  // Out of memory, the kernel should take a worker and spare the server.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  std::thread watchdog(TrimHeapUntilTheServerEnds);

  const std::optional<Message> command = Receive(WorkerSocket(0));
  if (!command) _exit(0);
  const auto options = Decode<ExecutorOptions>(command->texts.at(0));
  const absl::StatusOr<LoadedLibrary> model = load(options);
  if (model.ok()) {
    Answer(WorkerSocket(0), Message{.texts = {model->in_spec, model->out_spec}});
    for (int i = 0; i < options.instances; ++i) {
      std::thread(ServeLane, std::cref(*model), i).detach();
    }
  } else {
    using enum Failure::Kind;
    const auto kind = absl::IsResourceExhausted(model.status()) ? kOutOfMemory : kCannotLoad;
    Answer(WorkerSocket(0), Failure{kind, std::string(model.status().message())});
  }
  watchdog.join();
  _exit(0);
}

}  // namespace aotiserve
