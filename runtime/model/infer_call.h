// What every protocol decodes to and encodes from.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include "runtime/batching/job.h"

namespace aotiserve {

struct InferCall {
  std::string_view model;
  int64_t version = 0;  // 0 for the highest ready one.
  // They may borrow their bytes until the reply. An error here is counted against the model.
  absl::StatusOr<std::vector<NamedTensor>> inputs;
  std::vector<std::string> outputs;  // Empty for all.
  Urgency urgency;
  int64_t message_bytes = 0;  // All of it is held until the reply.
  bool reshapes = false;      // The inputs have the outer shapes of a Triton config.
};

struct InferReply {
  int64_t version = 0;
  std::vector<NamedTensor> outputs;  // Under the names that were asked for.
  const Signature* signature = nullptr;
};

using ReplyCallback = absl::AnyInvocable<void(const absl::StatusOr<InferReply>&)>;

class Model;

// Lets a caller who has left give up a request's place in the queue. Any thread may use it, even
// after the reply.
struct PendingCall {
  std::weak_ptr<Model> model;
  Ticket ticket = 0;

  void Cancel() const;
};

}  // namespace aotiserve
