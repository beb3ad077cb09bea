// Translates between the Open Inference Protocol's `ModelInfer` messages and ours.
#pragma once

#include "inference/open_inference.pb.h"
#include "server/api/api.h"

namespace aotiserve {

struct OpenInferenceCodec {
  using Request = inference::ModelInferRequest;
  using Response = inference::ModelInferResponse;

  static InferCall Decode(const Request& request);  // The call borrows from `request`.
  static void Encode(const Request& request, const InferReply& reply, Response& response);
};

}  // namespace aotiserve
