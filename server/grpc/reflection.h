// The reflection services. gRPC's own take a thread for each call.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <grpcpp/impl/service_type.h>

#include "server/api/api.h"

namespace aotiserve {

// One for each version of the protocol. They list `services` and themselves.
std::vector<std::unique_ptr<grpc::Service>> MakeReflectionServices(
    std::vector<std::string> services, const Api& api);

}  // namespace aotiserve
