// Keeps the server and its workers from fighting over a GPU that admits only one process. Whoever
// has such a GPU keeps it, even while it restarts, and another is refused before it touches the
// GPU. On any other device every claim succeeds. Thread-safe.
#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "config/manifest.h"

namespace aotiserve {

// The GPU is free again once this is destroyed.
using GpuClaim = std::shared_ptr<void>;

absl::StatusOr<GpuClaim> ClaimForWorker(Device device);

// The server never gives a GPU back, since its CUDA context lasts as long as it does.
absl::Status ClaimForServer(Device device);
bool IsClaimedByServer(Device device);

}  // namespace aotiserve
