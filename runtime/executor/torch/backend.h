// The module that links torch. A process opens it when it first loads a model, so a server whose
// models all run in workers never holds torch's libraries, which take hundreds of megabytes.
#pragma once

#include "runtime/executor/load.h"

namespace aotiserve {

// These may throw what torch throws.
absl::StatusOr<LoadedLibrary> LoadOnCpu(const LoadOrder& order);
absl::StatusOr<LoadedLibrary> LoadOnCuda(const LoadOrder& order);

struct Backend {
  decltype(&LoadOnCpu) load_on_cpu = nullptr;
  decltype(&LoadOnCuda) load_on_cuda = nullptr;  // Null in a build without CUDA.
};

extern "C" const Backend kAotiserveBackend;

}  // namespace aotiserve
