// Describes the HTTP port and its models for tools that read OpenAPI 3.1.
#pragma once

#include <span>
#include <string>

#include "server/api/calls.h"

namespace aotiserve {

std::string OpenApiJson(std::span<const ServableHandle> models);

}  // namespace aotiserve
