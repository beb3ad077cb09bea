// Describes the routes, with each ready model's own inputs and outputs, in OpenAPI 3.1.
#pragma once

#include <span>
#include <string>

#include "server/http/routes/route.h"

namespace aotiserve {

std::string OpenApiJson(std::span<const Route> routes, std::span<const ServableHandle> models);

// For Route::describe.
void DescribeCall(const Signature& signature, nlohmann::ordered_json& operation);
void DescribeInfer(const Signature& signature, nlohmann::ordered_json& operation);
void DescribeEmbed(const Signature& signature, nlohmann::ordered_json& operation);
void DescribeRerank(const Signature& signature, nlohmann::ordered_json& operation);
void DescribeAnyJson(const Signature& signature, nlohmann::ordered_json& operation);
void DescribePage(const Signature& signature, nlohmann::ordered_json& operation);
void DescribeList(const Signature& signature, nlohmann::ordered_json& operation);

}  // namespace aotiserve
