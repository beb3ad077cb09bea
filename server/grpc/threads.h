// The threads on which gRPC does all its work. Its own pool would add a thread whenever all were
// busy, without a limit.
#pragma once

#include "runtime/request/request.h"
#include "server/net/event_loop.h"

namespace aotiserve {

// The first call starts the threads, and must come before any other use of gRPC. They never end.
EventLoop& GrpcLoop();

Dispatch OnGrpcThreads();
// For models. Their task waits for the requests that have already arrived, so those share a batch.
// The replies that it sends leave together, in few system calls.
Dispatch BehindReadyWork();

}  // namespace aotiserve
