// The page at /metrics: every model's series, and those of the process. docs/metrics.md lists them.
#pragma once

#include <memory>

#include <prometheus/collectable.h>

#include "runtime/model/loader.h"

namespace aotiserve {

// Both arguments must outlive it.
std::shared_ptr<prometheus::Collectable> MakeServerMetrics(const Registry& registry,
                                                           const Loader& loader);

}  // namespace aotiserve
