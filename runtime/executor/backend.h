// What load.cc picks between. Both may throw what torch throws.
#pragma once

#include "runtime/executor/load.h"

namespace aotiserve {

absl::StatusOr<LoadedLibrary> LoadOnCpu(const Library& library, int instances);
absl::StatusOr<LoadedLibrary> LoadOnCuda(const Library& library, int device, int instances);

}  // namespace aotiserve
