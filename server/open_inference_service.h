// inference.GRPCInferenceService, as an adaptor over the registry and the loader.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/model/loader.h"

namespace grpc {
class Service;
}

namespace aotiserve {

// `health` answers ServerLive and ServerReady. Without `control`, clients cannot load and unload.
// All must outlive the service.
std::unique_ptr<grpc::Service> MakeOpenInferenceService(Registry& registry, Loader* control,
                                                        const std::atomic<Health>& health);

}  // namespace aotiserve
