// Reads a config's `model_repository_agents`. Of Triton's agents, only `checksum` is followed.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include <absl/status/statusor.h>

#include "inference/model_config.pb.h"

namespace aotiserve {

// The MD5 of each file, in lower-case hex.
using Checksums = std::map<std::filesystem::path, std::string>;

// The paths are relative to the model's folder, and stay inside it. No file is read.
absl::StatusOr<Checksums> ReadChecksums(const inference::ModelRepositoryAgents& agents);

// Those that the load of `version` verifies, with their paths under `folder`. Each other version
// that is `served` verifies its own files, so that adding one reloads no other.
Checksums ChecksumsFor(int64_t version, const std::set<int64_t>& served, const Checksums& all,
                       const std::filesystem::path& folder);

}  // namespace aotiserve
