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
    std::shared_ptr<Socket> socket, std::shared_ptr<Budget> budget, const Limits& limits);

// Asks the clients whose connections draw on `budget` to leave. Gives how many are still there.
int SendAway(const Budget& budget);

// The last value, since a proxy adds its own after the client's. Empty if there is none. One thread
// at a time.
std::string_view HeaderOf(const grpc::CallbackServerContext& context, std::string_view name);

// For a call's handler, as it starts. Null if the call has already ended.
std::shared_ptr<OpenCall> ClaimCall(const grpc::CallbackServerContext& context);

}  // namespace aotiserve
