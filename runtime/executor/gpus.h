// The machine's GPUs, as the driver reports them. Nothing here makes a CUDA context, which would
// take hundreds of megabytes, and a machine with no driver simply has no GPUs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "runtime/base/resources.h"

namespace aotiserve {

int CountGpus();
// Of all processes, with their contexts. For a MIG slice, that of the slice alone.
std::optional<MemoryUse> GpuMemory(int index);
// Whether its compute mode is EXCLUSIVE_PROCESS, and no MPS server shares it out.
bool AdmitsOneProcess(int index);
// Its model, the driver's version, and its free memory in whole GiB.
std::string DescribeGpu(int index);

// Fails unless cuda:`index` is one of `count` GPUs.
absl::Status CheckGpuExists(int index, int count);

// A value of CUDA_VISIBLE_DEVICES under which a child process knows our cuda:`index` as
// cuda:`alias`, and sees no more GPUs than that takes. `inherited` is our own value, or empty.
absl::StatusOr<std::string> VisibleGpus(int index, int alias, int count,
                                        std::string_view inherited);

}  // namespace aotiserve
