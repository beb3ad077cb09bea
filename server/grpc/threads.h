// The threads on which gRPC does all its work. Its own pool would add a thread whenever all were
// busy, without a limit.
#pragma once

#include "runtime/batching/request.h"
#include "server/net/event_loop.h"

namespace aotiserve {

// The first call starts the threads, and must come before any other use of gRPC. They never end.
EventLoop& GrpcLoop();

// Replies that are sent from one task there leave together, in few system calls.
Dispatch OnGrpcThreads();

}  // namespace aotiserve
