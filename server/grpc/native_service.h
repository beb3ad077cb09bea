// The service aotiserve.v1.Inference.
#pragma once

#include <memory>

#include <grpcpp/impl/service_type.h>

#include "aotiserve/v1/inference.pb.h"
#include "server/api/api.h"

namespace aotiserve {

// Translates the messages of `Infer`.
struct NativeCodec {
  using Request = v1::InferRequest;
  using Response = v1::InferResponse;

  static InferCall Decode(const Request& request);  // The call borrows from `request`.
  static void Encode(const Request& request, const InferReply& reply, Response& response);
};

// `api` must outlive the service.
std::unique_ptr<grpc::Service> MakeNativeService(Api& api);

}  // namespace aotiserve
