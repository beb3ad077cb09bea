// Joins a socket to gRPC, with a CallTracker in between.
#pragma once

#include <grpc/event_engine/event_engine.h>

#include <memory>

#include <grpcpp/server_context.h>

#include "server/grpc/open_call.h"
#include "server/net/socket.h"

namespace aotiserve {

// The socket must be GrpcLoop's. It is closed with the endpoint.
std::unique_ptr<grpc_event_engine::experimental::EventEngine::Endpoint> MakeEndpoint(
    std::shared_ptr<Socket> socket, std::shared_ptr<Account> account, const Limits& limits);

// Asks the clients whose connections draw on `account` to leave. Gives how many are still there.
int SendAway(const Account& account);

// For a call's handler, as it starts. Null if the call has already ended.
std::shared_ptr<OpenCall> ClaimCall(const grpc::CallbackServerContext& context);

}  // namespace aotiserve
