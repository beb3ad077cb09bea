// Loads several models at once, as far as the cores and the memory allow.
#pragma once

#include <functional>
#include <span>

#include <absl/functional/function_ref.h>

#include "config/manifest.h"
#include "runtime/base/resources.h"

namespace aotiserve {

// Fails if the model's file is larger than the free memory, since the kernel would then kill a
// process that serves. A GPU's lack of room only fails the load.
absl::Status CheckRoom(const ModelConfig& config);

// Calls `load` with the position of each model, on up to `threads` threads, starting them in their
// order. A model that may not fit beside the loads in progress waits for those. Once a call gives
// false, no other starts.
void LoadSideBySide(
    std::span<const ModelConfig> models, int threads, absl::FunctionRef<bool(size_t)> load,
    const std::function<MemoryUse()>& memory = [] { return HostMemory(); });

}  // namespace aotiserve
