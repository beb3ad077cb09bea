// What the Open Inference Protocol says about the server and its models. Each is the JSON of its
// HTTP reply, and has the fields of its gRPC message.
#pragma once

#include <span>
#include <string>

#include "runtime/lifecycle/registry.h"
#include "server/api/calls.h"

namespace aotiserve {

std::string ServerMetadataJson();
std::string ModelMetadataJson(const ModelDescription& model);

// These three are Triton's additions. The config says how a model is really served, whatever its
// config.pbtxt says.
std::string ModelConfigJson(const ModelDescription& model);
std::string StatisticsJson(std::span<const ModelStatistics> models);
std::string IndexJson(std::span<const ModelStatus> models);  // A list.

}  // namespace aotiserve
