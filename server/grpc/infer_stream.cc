// ModelStreamInfer: many requests on one call, each answered in its turn.
#include <deque>
#include <memory>
#include <ranges>

#include <absl/strings/str_cat.h>

#include "runtime/serving/sequence/sequence_model.h"
#include "server/grpc/open_inference_codec.h"
#include "server/grpc/open_inference_service.h"

namespace aotiserve {
namespace {

constexpr int64_t kMostRequestsHeld = 256;

class InferStream final : public Stream {
 public:
  InferStream(const Context& context, std::shared_ptr<OpenCall> call, Api& api)
      : context_(context),
        call_(std::move(call)),
        api_(api),
        id_(TraceOf(context).id),
        traceparent_(TraceOf(context).traceparent),
        window_(std::min<int64_t>(kMostRequestsHeld, api.limits().max_concurrent_streams)) {}

  void Start(std::shared_ptr<InferStream> self) {
    self_ = std::move(self);
    const MutexLock lock(mutex_);
    Advance();
  }

  void OnReadDone(bool ok) override {
    // Its key may have been revoked since the stream began.
    const absl::Status admitted = api_.draining() ? ShuttingDown() : CheckKey(context_, api_);
    if (ok && admitted.ok()) Submit();
    incoming_.Clear();
    const MutexLock lock(mutex_);
    reading_ = false;
    if (!ok || !admitted.ok()) end_ = ok ? ToGrpc(admitted) : grpc::Status::OK;
    Advance();
  }

  void OnWriteDone(bool ok) override {
    const MutexLock lock(mutex_);
    writing_ = false;
    broken_ |= !ok;
    bytes_held_ -= slots_.front()->bytes;
    slots_.pop_front();
    Advance();
  }

  void OnCancel() override {
    const MutexLock lock(mutex_);
    broken_ = true;
    Advance();
  }

  // No other reaction runs any more, so `slots_` has stopped changing.
  void OnDone() override {
    const std::shared_ptr<InferStream> self = std::move(self_);
    std::deque<std::shared_ptr<Slot>> abandoned;
    {
      const MutexLock lock(mutex_);
      abandoned.swap(slots_);
    }
    // Newest first, or a sequence's step could run in place of the cancelled one before it.
    for (const auto& slot : abandoned | std::views::reverse) slot->pending.Cancel();
  }

 private:
  // It may outlive the call, since a running batch reads the request's bytes.
  struct Slot {
    inference::ModelInferRequest request;
    PendingCall pending;
    int64_t bytes = 0;     // Of the request and the reply.
    std::string sequence;  // With its model. Empty if it is no step of one.
    bool starts = false;
    bool has_failed = false;
    bool awaited_a_load = false;
    std::optional<Bytes> reply;
    std::optional<Budget::Results> room;
  };

  void Submit() {
    const auto slot = std::make_shared<Slot>();
    slot->bytes = static_cast<int64_t>(incoming_.Length());
    InferCall call = ReadCall<OpenInferenceCodec>(context_, *call_, {id_, traceparent_}, incoming_,
                                                  api_.limits(), slot->request);
    if (!call.step.id.empty()) {
      slot->sequence = absl::StrCat(call.model, "/", call.step.id.substr(0, kLongestSequenceId));
    }
    slot->starts = call.step.starts;
    {
      const MutexLock lock(mutex_);
      call.step.follows_failure = !slot->sequence.empty() && HasUnheardFailure(slot->sequence);
      bytes_held_ += slot->bytes;
      slots_.push_back(slot);
    }
    slot->pending = api_.Infer(std::move(call), [self = self_, slot](auto reply) {
      return self->Reply(*slot, std::move(reply));
    });
    const MutexLock lock(mutex_);
    window_ = std::min(window_, slot->pending.max_queue);  // So a stream never overfills a queue.
    slot->awaited_a_load = slot->pending.leave != nullptr;
  }

  // Whether a step of `sequence` has failed, and its client cannot know that yet.
  bool HasUnheardFailure(std::string_view sequence) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const auto& slot : slots_ | std::views::drop(writing_ ? 1 : 0) | std::views::reverse) {
      if (slot->sequence != sequence) continue;
      if (slot->has_failed || slot->starts) return slot->has_failed;
    }
    return false;
  }

  absl::Status Reply(Slot& slot, absl::StatusOr<InferReply> reply) {
    inference::ModelStreamInferResponse response;
    inference::ModelInferResponse& inner = *response.mutable_infer_response();
    if (reply.ok()) {
      OpenInferenceCodec::Encode(slot.request, *reply, inner);
    } else {
      response.set_error_message(reply.status().message());
      inner.set_id(slot.request.id());
    }
    (*inner.mutable_parameters())["triton_final_response"].set_bool_param(true);
    // It is no longer counted, and the client may take its time.
    inference::ModelInferRequest().Swap(&slot.request);
    Budget::Results room = reply.ok() ? std::move(reply->room) : Budget::Results(call_->budget);
    Bytes bytes;
    absl::Status serialized = Serialize(response, room, bytes);

    const MutexLock lock(mutex_);
    if (!serialized.ok()) failure_ = ToGrpc(serialized);
    broken_ |= !serialized.ok();
    slot.has_failed = !reply.ok();
    slot.room.emplace(std::move(room));
    slot.bytes += static_cast<int64_t>(bytes.Length());
    bytes_held_ += static_cast<int64_t>(bytes.Length());
    slot.reply = std::move(bytes);
    Advance();
    return serialized;
  }

  // gRPC runs no reaction from within these calls, and the lock keeps any from following Finish.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (finished_) return;
    if (broken_ || (end_ && slots_.empty())) {
      finished_ = !writing_;
      if (finished_) Finish(broken_ || !end_ ? failure_ : *end_);
      return;
    }
    if (!writing_ && !slots_.empty()) {
      const std::optional<Bytes>& reply = slots_.front()->reply;
      writing_ = reply.has_value();
      if (reply) StartWrite(&*reply);
    }
    // Until its model has loaded, a later request could pass it, and the queue's size is unknown.
    const bool awaits_a_load = !slots_.empty() && slots_.back()->awaited_a_load;
    const bool has_room = !awaits_a_load && std::ssize(slots_) < window_ &&
                          bytes_held_ < api_.limits().max_message_size;
    if (!reading_ && !end_ && has_room) {
      reading_ = true;
      StartRead(&incoming_);
    }
    call_->reading = reading_;
    call_->writing = writing_;
  }

  const Context& context_;
  const std::shared_ptr<OpenCall> call_;
  Api& api_;
  const std::string id_;
  const std::string traceparent_;
  std::shared_ptr<InferStream> self_;  // Until OnDone. Pending replies hold others.
  Bytes incoming_;

  Mutex mutex_;
  std::deque<std::shared_ptr<Slot>> slots_ ABSL_GUARDED_BY(mutex_);  // Until they are written.
  int64_t window_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_held_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<grpc::Status> end_ ABSL_GUARDED_BY(mutex_);  // Set when reading is over.
  grpc::Status failure_ ABSL_GUARDED_BY(mutex_) = grpc::Status::CANCELLED;  // If it is broken.
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

Stream* StartInferStream(const Context& context, std::shared_ptr<OpenCall> call, Api& api) {
  const auto stream = std::make_shared<InferStream>(context, std::move(call), api);
  stream->Start(stream);
  return stream.get();
}

}  // namespace aotiserve
