// What the services do to answer a call. They take requests as bytes, to check the limits first.
#pragma once

#include <absl/cleanup/cleanup.h>
#include <absl/status/status.h>
#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "server/api/api.h"
#include "server/grpc/connection.h"
#include "server/grpc/wire.h"

namespace aotiserve {

using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;
using Stream = grpc::ServerBidiReactor<Bytes, Bytes>;

// The two libraries number their codes alike.
inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// Checks the limits and parses. This empties `in`, which gRPC would keep until the reply.
template <typename Request>
absl::Status Parse(const Bytes& in, const Limits& limits, Request& request) {
  auto* bytes = const_cast<Bytes*>(&in);
  if (!bytes->Valid()) return absl::InvalidArgumentError("the call has no request");
  const absl::Cleanup empty = [bytes] { bytes->Clear(); };
  {
    grpc::ProtoBufferReader reader(bytes);
    RETURN_IF_ERROR(CheckWire(reader, *Request::descriptor(), limits));
  }
  const bool parsed = grpc::SerializationTraits<Request>::Deserialize(bytes, &request).ok();
  return parsed ? absl::OkStatus() : Malformed();
}

// Resizes `room` to the reply, and fails if the budget has none for it.
template <typename Response>
absl::Status Serialize(const Response& response, Budget::Results& room, Bytes& out) {
  RETURN_IF_ERROR(room.SetReplySize(static_cast<int64_t>(response.ByteSizeLong())));
  bool owned = false;
  const grpc::Status status =
      grpc::SerializationTraits<Response>::Serialize(response, &out, &owned);
  return status.ok() ? absl::OkStatus() : absl::InternalError(status.error_message());
}

// The Reactor or Stream for a call that is refused, or has ended before its handler started.
template <typename Base>
Base* Ended(const absl::Status& why = absl::CancelledError()) {
  struct Finished final : Base {
    explicit Finished(const absl::Status& status) { this->Finish(ToGrpc(status)); }
    void OnDone() override { delete this; }
  };
  return new Finished(why);
}

// Whether the call has the API key, if the server asks for one.
inline absl::Status CheckKey(const Context& context, const Api& api) {
  if (!api.keys().are_needed()) return absl::OkStatus();
  return api.keys().Check(HeaderOf(context, "authorization")).status();
}

// For a call that runs a model. From here on it counts as its caller's, and not its connection's.
inline absl::StatusOr<std::shared_ptr<OpenCall>> ClaimAndIdentify(const Context& context,
                                                                  const Api& api) {
  std::shared_ptr<OpenCall> call = ClaimCall(context);
  if (call == nullptr) return absl::CancelledError();
  const Caller peer = call->budget->caller();
  ASSIGN_OR_RETURN(const Caller caller,
                   api.Identify(peer, [&](auto name) { return HeaderOf(context, name); }));
  if (caller.id != peer.id) call->budget->SetCaller(caller);
  return call;
}

// Sends one reply, and holds its room until the client has taken it. It deletes itself.
class ReplyReactor : public Reactor {
 public:
  ReplyReactor(std::shared_ptr<OpenCall> call, Bytes& out) : call_(std::move(call)), out_(out) {}

  const OpenCall& call() const { return *call_; }
  void OnDone() override { delete this; }

  template <typename Response>
  absl::Status Send(const Response& response, Budget::Results room) {
    call_->writing = true;
    absl::Status status = Serialize(response, room_.emplace(std::move(room)), out_);
    Finish(ToGrpc(status));
    return status;
  }

 private:
  const std::shared_ptr<OpenCall> call_;
  Bytes& out_;
  std::optional<Budget::Results> room_;
};

// Answers a call that runs no model. If it asks about one that is idle, that loads first.
template <typename Request, typename Response, typename Fill>
class AnswerReactor final : public ReplyReactor {
 public:
  AnswerReactor(std::shared_ptr<OpenCall> open, const Bytes& in, Bytes& out, Api& api, Fill fill)
      : ReplyReactor(std::move(open), out), api_(api), fill_(std::move(fill)) {
    pending_ = Try(Parse(in, api.limits(), request_));
  }

  void OnCancel() override { pending_.Cancel(); }

 private:
  PendingCall Try(absl::Status status) {
    Response response;
    if (status.ok()) status = fill_(std::as_const(request_), response);
    if (IdleModelIn(status)) {
      return api_.AfterLoading(status, absl::InfiniteFuture(),
                               [this](const absl::Status& loaded) { return Try(loaded); });
    }
    Request().Swap(&request_);  // The client may take its time.
    status.ok() ? Send(response, Budget::Results(call().budget)).IgnoreError()
                : Finish(ToGrpc(status));
    return {};
  }

  Api& api_;
  const Fill fill_;
  Request request_;
  PendingCall pending_;
};

// With or without a key. `answer` takes the request and a response to fill, and gives a status.
template <typename Request, typename Response>
Reactor* AnswerAnyone(Context* context, const Bytes* in, Bytes* out, Api& api, auto answer) {
  std::shared_ptr<OpenCall> call = ClaimCall(*context);
  if (call == nullptr) return Ended<Reactor>();
  return new AnswerReactor<Request, Response, decltype(answer)>(std::move(call), *in, *out, api,
                                                                answer);
}

template <typename Request, typename Response>
Reactor* Answer(Context* context, const Bytes* in, Bytes* out, Api& api, auto answer) {
  if (const absl::Status key = CheckKey(*context, api); !key.ok()) return Ended<Reactor>(key);
  return AnswerAnyone<Request, Response>(context, in, out, api, answer);
}

inline TraceContext TraceOf(const Context& context) {
  return {HeaderOf(context, "x-request-id"), HeaderOf(context, "traceparent")};
}

// Parses `in` into `request`, and gives the call, which borrows from `request` and `trace`.
template <typename Codec>
InferCall ReadCall(const Context& context, const OpenCall& open, TraceContext trace,
                   const Bytes& in, const Limits& limits, typename Codec::Request& request) {
  const auto message_bytes = static_cast<int64_t>(in.Length());
  const absl::Status parsed = Parse(in, limits, request);
  InferCall call = parsed.ok() ? Codec::Decode(request) : InferCall{.decoded = parsed};
  call.trace = {request.id().empty() ? trace.id : request.id(), trace.traceparent};
  call.message_bytes = message_bytes;
  call.budget = open.budget;
  call.lot.key = HeaderOf(context, "x-routing-key");
  if (context.deadline() != std::chrono::system_clock::time_point::max()) {
    call.urgency.deadline = MonotonicNow() + (absl::FromChrono(context.deadline()) - absl::Now());
  }
  return call;
}

// A message that allocates nothing for a few tensors, except for their data.
template <typename Message>
class InArena {
 public:
  Message& operator*() { return *message_; }

 private:
  alignas(8) std::array<char, 1536> first_block_;
  google::protobuf::Arena arena_{first_block_.data(), first_block_.size()};
  Message* message_ = google::protobuf::Arena::Create<Message>(&arena_);
};

// Answers one inference RPC, and takes it out of the queue if its caller leaves. A Codec names a
// service's two messages, and translates them: see NativeCodec.
template <typename Codec>
class InferReactor final : public ReplyReactor {
 public:
  static Reactor* Start(Context& context, const Bytes& in, Bytes& out, Api& api) {
    absl::StatusOr<std::shared_ptr<OpenCall>> call = ClaimAndIdentify(context, api);
    if (!call.ok()) return Ended<Reactor>(call.status());
    return new InferReactor(context, *std::move(call), in, out, api);
  }

  void OnCancel() override { pending_.Cancel(); }

 private:
  // gRPC calls OnCancel and OnDone only once the handler has returned.
  InferReactor(Context& context, std::shared_ptr<OpenCall> open, const Bytes& in, Bytes& out,
               Api& api)
      : ReplyReactor(std::move(open), out), context_(context), trace_(TraceOf(context)) {
    InferCall asked =
        ReadCall<Codec>(context, call(), trace_, in, api.limits(), *request_.emplace());
    // gRPC takes any bytes from a client, but aborts on sending some of them.
    if (!trace_.id.empty() && std::ranges::all_of(trace_.id, absl::ascii_isprint)) {
      asked.receipt = &receipt_.emplace();
    }
    pending_ = api.Infer(std::move(asked), [this](absl::StatusOr<InferReply> reply) {
      return Reply(std::move(reply));
    });
  }

  // Only for a caller who sends an id, since metadata slows a small call by about 4%.
  void AddMetadata(const Receipt& receipt) {
    context_.AddInitialMetadata("x-request-id", std::string(trace_.id));
    if (receipt.version == 0) return;
    context_.AddInitialMetadata("x-model-version", absl::StrCat(receipt.version));
    context_.AddInitialMetadata("server-timing", receipt.ServerTiming());
  }

  absl::Status Reply(absl::StatusOr<InferReply> reply) {
    if (receipt_) AddMetadata(*receipt_);
    InArena<typename Codec::Response> response;
    if (reply.ok()) Codec::Encode(**request_, *reply, *response);
    request_.reset();  // It is no longer counted, and the client may take its time.
    if (!reply.ok()) {
      Finish(ToGrpc(reply.status()));
      return reply.status();
    }
    reply->outputs.clear();
    return Send(*response, std::move(reply->room));
  }

  Context& context_;
  const TraceContext trace_;
  std::optional<Receipt> receipt_;
  std::optional<InArena<typename Codec::Request>> request_;
  PendingCall pending_;
};

}  // namespace aotiserve
