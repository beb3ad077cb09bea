// The contracts by which SageMaker and Vertex AI start a container.
#pragma once

#include <filesystem>
#include <optional>

#include "config/manifest.h"

namespace aotiserve {

// SageMaker runs `serve` with no target, and puts the model here. Nothing if there is no such
// folder.
std::optional<std::filesystem::path> SageMakerModel();

// Takes the port and the routes that a platform has set in the environment.
void FollowPlatform(bool is_sagemaker, Manifest& manifest);

}  // namespace aotiserve
