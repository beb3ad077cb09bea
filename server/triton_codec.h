// Describes a model in the messages that Triton adds to the Open Inference Protocol.
#pragma once

#include "inference/open_inference.pb.h"
#include "runtime/model/registry.h"
#include "server/triton_config.h"

namespace aotiserve {

// How a ready model is really served, whatever its config.pbtxt says.
void EncodeConfig(const Registry::Listing& listing, inference::ModelConfig& config);

void EncodeStatistics(const Registry::Listing& listing, inference::ModelStatistics& to);

void EncodeIndex(const Registry::Listing& listing,
                 inference::RepositoryIndexResponse::ModelIndex& to);

}  // namespace aotiserve
