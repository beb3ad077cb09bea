// Translates between the Open Inference Protocol's messages and ours.
#pragma once

#include <string_view>

#include <absl/status/statusor.h>

#include "inference/open_inference.pb.h"
#include "runtime/model/infer_call.h"

namespace aotiserve {

// "FP32" and the like.
std::string_view DatatypeOf(DType dtype);
absl::StatusOr<DType> DecodeDatatype(std::string_view datatype);

// 0 for an empty version. NOT_FOUND for one that is no number, since no model has it.
absl::StatusOr<int64_t> DecodeVersion(std::string_view version);

// Raw inputs borrow the request's bytes.
absl::StatusOr<InferCall> DecodeCall(const inference::ModelInferRequest& request);

void EncodeReply(const inference::ModelInferRequest& request, const InferReply& reply,
                 inference::ModelInferResponse& response);

void EncodeSignature(const Signature& signature, inference::ModelMetadataResponse& response);

}  // namespace aotiserve
