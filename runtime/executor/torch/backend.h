// The ways to load a library that a backend module exports. This header includes no torch.
#pragma once

#include "runtime/executor/load.h"

namespace aotiserve {

absl::StatusOr<LoadedLibrary> LoadOnCpu(const ExecutorOptions& options);
absl::StatusOr<LoadedLibrary> LoadOnCuda(const ExecutorOptions& options);

}  // namespace aotiserve
