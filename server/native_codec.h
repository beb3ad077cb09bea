// Translates between the messages of aotiserve.v1 and ours.
#pragma once

#include "aotiserve/v1/inference.pb.h"
#include "runtime/model/infer_call.h"

namespace aotiserve {

// The inputs borrow the request's bytes.
InferCall DecodeCall(const v1::InferRequest& request);

void EncodeReply(const v1::InferRequest& request, const InferReply& reply,
                 v1::InferResponse& response);

void EncodeSignature(const Signature& signature, v1::GetSignatureResponse& response);

}  // namespace aotiserve
