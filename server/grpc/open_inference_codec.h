// Translates between the Open Inference Protocol's messages and ours.
#pragma once

#include <string_view>

#include <absl/status/statusor.h>

#include "inference/open_inference.pb.h"
#include "server/api/api.h"

namespace aotiserve {

// "FP32" and the like.
std::string_view DatatypeOf(DType dtype);

// Nothing for an empty version. NOT_FOUND for one that is no number, since no model has it.
absl::StatusOr<std::optional<int64_t>> DecodeVersion(std::string_view version);

// Translates the messages of `ModelInfer`.
struct OpenInferenceCodec {
  using Request = inference::ModelInferRequest;
  using Response = inference::ModelInferResponse;

  static InferCall Decode(const Request& request);  // The call borrows from `request`.
  static void Encode(const Request& request, const InferReply& reply, Response& response);
};

void EncodeMetadata(const ModelDescription& model, inference::ModelMetadataResponse& response);

// These three are Triton's additions. The config says how a model is really served, whatever its
// config.pbtxt says.
void EncodeConfig(const ModelDescription& model, inference::ModelConfig& config);
void EncodeStatistics(const ModelStatistics& model, inference::ModelStatistics& to);
void EncodeIndex(const ModelStatus& model, inference::RepositoryIndexResponse::ModelIndex& to);

}  // namespace aotiserve
