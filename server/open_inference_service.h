// inference.GRPCInferenceService, as an adaptor over the registry.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/model/registry.h"

namespace grpc {
class Service;
}

namespace aotiserve {

// `health` answers ServerLive and ServerReady. Both arguments must outlive the service.
std::unique_ptr<grpc::Service> MakeOpenInferenceService(Registry& registry,
                                                        const std::atomic<Health>& health);

}  // namespace aotiserve
