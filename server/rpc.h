// What both services do to answer a call. They take requests as bytes, to check the limits first.
#pragma once

#include <absl/status/status.h>
#include <absl/status/status_macros.h>
#include <absl/time/clock.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "runtime/model/registry.h"
#include "server/log.h"
#include "server/native_codec.h"
#include "server/open_inference_codec.h"
#include "server/wire.h"

namespace aotiserve {

using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

// The two libraries number their codes alike.
inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// It empties `in`, which gRPC would otherwise keep until the reply.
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

// Answers a call at once, with `answer(request, response)`, which gives a status.
template <typename Request, typename Response>
Reactor* Answer(Context* context, const Bytes* in, Bytes* out, const Limits& limits, auto answer) {
  Request request;
  Response response;
  absl::Status status = Parse(*in, limits, request);
  if (status.ok()) status = answer(std::as_const(request), response);
  Reactor* reactor = context->DefaultReactor();
  reactor->Finish(status.ok() ? Serialize(response, *out) : ToGrpc(status));
  return reactor;
}

// The call that `in` holds. It borrows from `request`.
template <typename Request>
absl::StatusOr<InferCall> ReadCall(const Context& context, const Bytes& in, const Limits& limits,
                                   Request& request) {
  const auto message_bytes = static_cast<int64_t>(in.Length());
  RETURN_IF_ERROR(Parse(in, limits, request));
  ASSIGN_OR_RETURN(InferCall call, absl::StatusOr<InferCall>(DecodeCall(request)));
  call.message_bytes = message_bytes;
  if (context.deadline() != std::chrono::system_clock::time_point::max()) {
    call.urgency.deadline = MonotonicNow() + (absl::FromChrono(context.deadline()) - absl::Now());
  }
  return call;
}

// The W3C trace header, or nothing. One thread at a time.
inline std::string_view TraceparentOf(const Context& context) {
  const auto found = context.client_metadata().find("traceparent");
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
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
template <typename Request, typename Response>
class InferReactor final : public Reactor {
 public:
  InferReactor(const Context& context, const Bytes& in, Bytes& out, Registry& registry)
      : context_(context), out_(out) {
    absl::StatusOr<InferCall> call = ReadCall(context, in, registry.limits(), *request_);
    if (!call.ok()) {
      Reply(call.status());
      return;
    }
    // gRPC calls OnCancel and OnDone only once the handler has returned.
    pending_ = registry.Infer(*std::move(call), [this](const auto& reply) { Reply(reply); });
  }

  void OnCancel() override { pending_.Cancel(); }
  void OnDone() override { delete this; }

 private:
  void Reply(const absl::StatusOr<InferReply>& reply) {
    if (!reply.ok()) {
      LogFailedRequest(reply.status(), (*request_).id(), TraceparentOf(context_));
      return Finish(ToGrpc(reply.status()));
    }
    InArena<Response> response;
    EncodeReply(*request_, *reply, *response);
    Finish(Serialize(*response, out_));
  }

  const Context& context_;
  Bytes& out_;
  InArena<Request> request_;
  PendingCall pending_;
};

}  // namespace aotiserve
