// What follows from the number of threads that a run on the CPU has.
#pragma once

#include <cstdint>

#include "config/manifest.h"

namespace aotiserve {

// The threads of a package's run on the CPU, as the backend counts them.
int ThreadsOf(const ModelConfig& config);

// The most rows times length in one run on this machine, or INT64_MAX.
int64_t MaxBatchTokens(const ModelConfig& config);

}  // namespace aotiserve
