// ModelStreamInfer: many requests on one call, each answered in its turn.
#pragma once

#include "server/rpc.h"

namespace aotiserve {

// A stream's requests run together, and so may share batches. It stops reading while it holds too
// many, so a client that sends fast or reads slowly is made to wait. The reactor deletes itself.
grpc::ServerBidiReactor<Bytes, Bytes>* StartInferStream(const Context& context, Registry& registry);

}  // namespace aotiserve
