// The service inference.GRPCInferenceService: the Open Inference Protocol, with Triton's additions.
#pragma once

#include <memory>

#include <grpcpp/impl/service_type.h>

#include "server/grpc/rpc.h"

namespace aotiserve {

// `api` must outlive the service.
std::unique_ptr<grpc::Service> MakeOpenInferenceService(Api& api);

// Serves one call of ModelStreamInfer, and deletes itself. The call's requests may share batches,
// and are answered in order. A client that sends fast or reads slowly is made to wait.
Stream* StartInferStream(const Context& context, std::shared_ptr<OpenCall> call, Api& api);

}  // namespace aotiserve
