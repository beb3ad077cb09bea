// What both services do to answer a call.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include <absl/status/status.h>
#include <absl/time/clock.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "runtime/model/registry.h"

namespace aotiserve {

// The two libraries number their codes alike.
inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

inline grpc::ServerUnaryReactor* Finish(grpc::CallbackServerContext* context,
                                        const absl::Status& status = absl::OkStatus()) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

// Answers one inference RPC, and takes it out of the queue if its caller leaves. It deletes itself.
class InferReactor final : public grpc::ServerUnaryReactor {
 public:
  // `encode` writes a reply into the RPC's response.
  static grpc::ServerUnaryReactor* Start(const grpc::CallbackServerContext& context,
                                         Registry& registry, InferCall call, auto encode) {
    if (context.deadline() != std::chrono::system_clock::time_point::max()) {
      call.urgency.deadline = MonotonicNow() + (absl::FromChrono(context.deadline()) - absl::Now());
    }
    auto* reactor = new InferReactor;
    // gRPC calls OnCancel and OnDone only once the handler has returned.
    reactor->pending_ =
        registry.Infer(std::move(call), [=](const absl::StatusOr<InferReply>& reply) {
          if (reply.ok()) encode(*reply);
          reactor->Finish(ToGrpc(reply.status()));
        });
    return reactor;
  }

  void OnCancel() override { pending_.Cancel(); }
  void OnDone() override { delete this; }

 private:
  PendingCall pending_;
};

inline std::string_view AsChars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace aotiserve
