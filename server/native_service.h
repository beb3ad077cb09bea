// aotiserve.v1.Inference, as an adaptor over the registry.
#pragma once

#include <memory>

#include "runtime/model/registry.h"

namespace grpc {
class Service;
}

namespace aotiserve {

// `registry` must outlive the service.
std::unique_ptr<grpc::Service> MakeNativeService(Registry& registry);

}  // namespace aotiserve
