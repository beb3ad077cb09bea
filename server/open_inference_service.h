// inference.GRPCInferenceService, as an adaptor over the registry.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/model/registry.h"

namespace grpc {
class Service;
}

namespace aotiserve {

// `ready` answers ServerReady. Both arguments must outlive the service.
std::unique_ptr<grpc::Service> MakeOpenInferenceService(Registry& registry,
                                                        const std::atomic<bool>& ready);

}  // namespace aotiserve
