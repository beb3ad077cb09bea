// The plain structs that every transport decodes its requests to, and encodes its replies from.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/lifecycle/lot.h"
#include "runtime/serving/servable.h"

namespace aotiserve {

// The call may borrow all its text and bytes from the transport's message, until the reply.
struct InferCall {
  std::string_view model;
  std::optional<int64_t> version;  // Nothing to let `lot` decide.
  // An error here counts against the model.
  absl::StatusOr<std::vector<NamedTensor>> inputs = std::vector<NamedTensor>();
  std::vector<std::string> outputs;  // Empty for all.
  Urgency urgency;
  SequenceStep step;
  // For each of `outputs`, how many of its top classes to send in its place, or 0. May be empty.
  std::vector<uint64_t> classes;
  TraceContext trace;
  int64_t message_bytes = 0;   // The memory that the transport holds until the reply.
  bool triton_shapes = false;  // Tensors have the shapes that a Triton config shows clients.
  absl::Status decoded;        // An error if even the model is unknown. Only `trace` counts then.
  std::shared_ptr<Budget::Call> budget;
  int reply_expansion = 1;  // About how many bytes its reply takes for each byte of the tensors.
  // If it is set, the callback runs there for a large reply, whose encoding would hold others up.
  const Dispatch* slow_threads = nullptr;
  std::string route;  // If the model has this among its own, that route's model answers.
  Lot lot;
  absl::Duration waited_for_load;
  Receipt* receipt = nullptr;  // If it is set, it is filled just before the reply, good or bad.
};

struct InferReply {
  int64_t version = 0;
  std::vector<NamedTensor> outputs;      // Under the names that were asked for.
  const Signature* signature = nullptr;  // Valid during the callback.
  Budget::Results room;  // Set it to the encoded size, and keep it until the client has the reply.
};

// It gives an error if it could not send the outputs, and has sent that error instead.
using ReplyCallback = absl::AnyInvocable<absl::Status(absl::StatusOr<InferReply>)>;

// A call that may still wait in a queue.
struct PendingCall {
  std::weak_ptr<const LoadedModel> model;
  Ticket ticket = kNoTicket;
  int64_t max_queue = INT64_MAX;  // How many requests that queue holds.
  std::function<void()> leave;    // In place of those, if it began by waiting for a load.

  // Gives up the call's place. Any thread may do this, even after the reply.
  void Cancel() const {
    if (leave) leave();
    if (const ServableHandle alive = model.lock()) alive->servable->Cancel(ticket);
  }
};

struct ModelDescription {
  ModelConfig config;
  ServableInfo info;
  std::vector<int64_t> ready_versions;
  Signature signature;
  std::vector<Shape> triton_input_shapes;  // In the signature's order, with -1 for a dynamic axis.
  std::vector<Shape> triton_output_shapes;
};

struct ModelStatistics {
  std::string name;
  int64_t version = 0;
  Statistics totals;
};

}  // namespace aotiserve
