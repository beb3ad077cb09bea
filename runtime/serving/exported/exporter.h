// Has the server's Python export a model from the hub, or find its export in the cache.
// python/aotiserve/_hub/cache.py is the other end.
#pragma once

#include <filesystem>
#include <stop_token>
#include <string_view>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

struct Export {
  std::filesystem::path folder;
  bool may_use_cpu = false;  // It is for a GPU that nobody asked for.
};

// The folder that `entry` stands for. An export takes minutes, and logs its progress. A
// `gpu_failure` asks for the CPU's export, and is the reason that the log gives.
absl::StatusOr<Export> FindExport(const ModelConfig& entry, const ServerConfig& server,
                                  std::stop_token stop, std::string_view gpu_failure = "");

}  // namespace aotiserve
