// Chooses the kind of servable for each manifest entry.
#pragma once

#include "runtime/lifecycle/registry.h"

namespace aotiserve {

// Replies go through `dispatch`. Pipelines take their steps from `registry`, which is borrowed.
ServableFactory MakeFactory(const ServerConfig& server, const Registry& registry,
                            Dispatch dispatch);

}  // namespace aotiserve
