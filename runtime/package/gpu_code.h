// Finds out which GPUs a package's kernels can run on. Its metadata names only the one that
// exported.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

// The forms in which one kernel is stored, in nvcc's words: "sm_90a" for machine code, and
// "compute_80" for PTX, which the driver compiles. A GPU needs only one of them.
using GpuTargets = std::set<std::string>;

// Of each cubin and fatbin that lies anywhere in `bytes`.
std::set<GpuTargets> FindGpuCode(std::string_view bytes);
// The same for a file, which may be far larger than memory. Nothing if it cannot be read.
std::set<GpuTargets> ReadGpuCode(const std::filesystem::path& file);

// Fails unless each kernel runs on a GPU of this compute capability, which is 90 for 9.0.
absl::Status CheckGpu(const std::set<GpuTargets>& kernels, int capability);

}  // namespace aotiserve
