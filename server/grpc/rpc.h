// What both services do to answer a call. They take requests as bytes, to check the limits first.
#pragma once

#include <absl/status/status.h>
#include <absl/status/status_macros.h>
#include <absl/time/clock.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "server/api/api.h"
#include "server/grpc/wire.h"

namespace aotiserve {

using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

// The two libraries number their codes alike.
inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// Checks the limits and parses. This empties `in`, which gRPC would keep until the reply.
template <typename Request>
absl::Status Parse(const Bytes& in, const Limits& limits, Request& request) {
  auto* bytes = const_cast<Bytes*>(&in);
  if (!bytes->Valid()) return absl::InvalidArgumentError("the call has no request");
  {
    grpc::ProtoBufferReader reader(bytes);
    RETURN_IF_ERROR(CheckWire(reader, *Request::descriptor(), limits));
  }
  const bool parsed = grpc::SerializationTraits<Request>::Deserialize(bytes, &request).ok();
  return parsed ? absl::OkStatus() : Malformed();
}

template <typename Response>
grpc::Status Serialize(const Response& response, Bytes& out) {
  bool owned = false;
  return grpc::SerializationTraits<Response>::Serialize(response, &out, &owned);
}

// Answers a call at once. `answer` takes the request and a response to fill, and gives a status.
template <typename Request, typename Response>
Reactor* Answer(Context* context, const Bytes* in, Bytes* out, const Api& api, auto answer) {
  Request request;
  Response response;
  absl::Status status = Parse(*in, api.limits(), request);
  if (status.ok()) status = answer(std::as_const(request), response);
  Reactor* reactor = context->DefaultReactor();
  reactor->Finish(status.ok() ? Serialize(response, *out) : ToGrpc(status));
  return reactor;
}

// The W3C trace header, or nothing. One thread at a time.
inline std::string_view TraceparentOf(const Context& context) {
  const auto found = context.client_metadata().find("traceparent");
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

// Parses `in` into `request`, and gives the call, which borrows from `request` and `traceparent`.
template <typename Codec>
InferCall ReadCall(const Context& context, std::string_view traceparent, const Bytes& in,
                   const Limits& limits, typename Codec::Request& request) {
  const auto message_bytes = static_cast<int64_t>(in.Length());
  const absl::Status parsed = Parse(in, limits, request);
  InferCall call = parsed.ok() ? Codec::Decode(request) : InferCall{.decoded = parsed};
  call.trace = {request.id(), traceparent};
  call.message_bytes = message_bytes;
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

// Answers one inference RPC, and takes it out of the queue if its caller leaves. It deletes itself.
// A Codec names a service's two messages, and translates them: see NativeCodec.
template <typename Codec>
class InferReactor final : public Reactor {
 public:
  // gRPC calls OnCancel and OnDone only once the handler has returned.
  InferReactor(const Context& context, const Bytes& in, Bytes& out, Api& api) : out_(out) {
    pending_ =
        api.Infer(ReadCall<Codec>(context, TraceparentOf(context), in, api.limits(), *request_),
                  [this](const auto& reply) { Reply(reply); });
  }

  void OnCancel() override { pending_.Cancel(); }
  void OnDone() override { delete this; }

 private:
  void Reply(const absl::StatusOr<InferReply>& reply) {
    if (!reply.ok()) return Finish(ToGrpc(reply.status()));
    InArena<typename Codec::Response> response;
    Codec::Encode(*request_, *reply, *response);
    Finish(Serialize(*response, out_));
  }

  Bytes& out_;
  InArena<typename Codec::Request> request_;
  PendingCall pending_;
};

}  // namespace aotiserve
