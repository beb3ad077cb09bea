#include "runtime/executor/worker_main.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/executor/load.h"
#include "runtime/executor/worker_link.h"

namespace aotiserve {
namespace {

class Worker {
 public:
  absl::StatusOr<Message> Answer(const Message& command) {
    if (command.kind == Message::Kind::kLoad) {
      const auto [library, device] = DecodeLoad(command.texts.at(0));
      ASSIGN_OR_RETURN(model_, LoadLibrary(library, device, /*instances=*/1));
      return Message{.texts = {model_.in_spec, model_.out_spec}};
    }
    if (command.kind == Message::Kind::kRun) return Run(command.tensors);
    ASSIGN_OR_RETURN(const uint32_t digest, model_.digest_weights());
    return Message{.texts = {absl::StrCat(digest)}};
  }

 private:
  absl::StatusOr<Message> Run(std::span<const Placement> placed) {
    ASSIGN_OR_RETURN(const std::span<std::byte> staging, inputs_.Map(Extent(placed)));
    std::vector<StagedInput> inputs;
    for (const Placement& in : placed) {
      inputs.push_back({in.dtype, in.shape, in.strides, staging.subspan(in.offset, in.size)});
    }
    ASSIGN_OR_RETURN(const Outputs outputs, model_.instances[0]->Run(inputs));

    Message answer;
    size_t end = 0;
    for (const std::optional<Tensor>& output : outputs) {
      answer.tensors.push_back({.present = false});
      if (!output) continue;
      answer.tensors.back() = {.dtype = output->dtype,
                               .shape = output->shape,
                               .offset = end,
                               .size = output->bytes.size()};
      ASSIGN_OR_RETURN(const std::span<std::byte> shared, outputs_.Map(end + output->bytes.size()));
      std::ranges::copy(output->bytes, shared.subspan(end).begin());
      end = shared.size();
    }
    return answer;
  }

  SharedMemory inputs_{kWorkerInputs};
  SharedMemory outputs_{kWorkerOutputs};
  LoadedLibrary model_;
};

// A worker that is stuck in a run never reads the socket, and must still not outlive the server.
void ExitWithTheServer() {
  pollfd hang_up = {.fd = kWorkerSocket, .events = POLLRDHUP};
  TEMP_FAILURE_RETRY(poll(&hang_up, 1, -1));
  _exit(0);
}

}  // namespace

void WorkerMain() {
  prctl(PR_SET_NAME, "aotiserve-work");
  const rlimit no_core_file = {};
  setrlimit(RLIMIT_CORE, &no_core_file);
  std::thread(ExitWithTheServer).detach();

  Worker worker;
  while (const std::optional<Message> command = Receive(kWorkerSocket)) {
    const absl::StatusOr<Message> answer = worker.Answer(*command);
    if (!Send(kWorkerSocket, answer.value_or(Message{.status = answer.status()}))) break;
  }
  _exit(0);
}

}  // namespace aotiserve
