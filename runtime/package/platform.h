// Compares what a package was compiled for with this machine. Torch compares nothing, and dies.
#pragma once

#include <set>
#include <string>

#include <absl/status/status.h>

namespace aotiserve {

// A field is empty or 0 where the package does not say.
struct BuiltFor {
  std::string device;          // "cpu", "cuda"
  std::string machine;         // "x86_64"
  std::string cpu_isa;         // "AVX512 AMX_TILE"
  int compute_capability = 0;  // 90
  bool cubins_only = false;    // Its GPU kernels have no PTX for a newer GPU to compile.
};

struct Cpu {
  std::string machine;
  std::set<std::string> flags;  // As /proc/cpuinfo names them.

  static Cpu OfThisMachine();
};

absl::Status CheckCpu(const BuiltFor& built_for, const Cpu& cpu);
absl::Status CheckGpu(const BuiltFor& built_for, int compute_capability);

}  // namespace aotiserve
