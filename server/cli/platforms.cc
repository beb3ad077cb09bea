#include "server/cli/platforms.h"

#include <cstdlib>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {
namespace {

std::string Variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

}  // namespace

std::optional<std::filesystem::path> SageMakerModel() {
  const auto folder = std::filesystem::path(Variable("SAGEMAKER_BASE_DIR", "/opt/ml")) / "model";
  std::error_code ignored;
  return std::filesystem::is_directory(folder, ignored) ? std::optional(folder) : std::nullopt;
}

void FollowPlatform(bool is_sagemaker, Manifest& manifest) {
  ServerConfig& server = manifest.server;
  server.health_route = Variable("AIP_HEALTH_ROUTE");
  server.predict_route = Variable("AIP_PREDICT_ROUTE");
  const char* name = is_sagemaker ? "SAGEMAKER_BIND_TO_PORT" : "AIP_HTTP_PORT";
  const std::string text = Variable(name, is_sagemaker ? "8080" : "");
  if (uint32_t port = 0; absl::SimpleAtoi(text, &port) && port <= UINT16_MAX) {
    server.http_port = port;
  } else if (!text.empty()) {
    manifest.problems.push_back(absl::StrCat(name, " is ", Quote(text), ", which is no port"));
  }
}

}  // namespace aotiserve
