// Compares what a package was compiled for with this machine. Torch compares nothing, and dies.
#pragma once

#include <set>
#include <string>

#include <absl/status/status.h>

#include "runtime/package/gpu_code.h"

namespace aotiserve {

// A field is empty where the package does not say.
struct BuiltFor {
  std::string device;   // "cpu", "cuda"
  std::string machine;  // "x86_64"
  std::string cpu_isa;  // "AVX512 AMX_TILE". The host code of a CUDA package needs it too.
  bool multiplies_bfloat16 = false;  // On the CPU.
  std::set<GpuTargets> gpu_code;
};

struct Cpu {
  std::string machine;
  std::set<std::string> flags;  // As /proc/cpuinfo names them.

  static Cpu OfThisMachine();
};

absl::Status CheckCpu(const BuiltFor& built_for, const Cpu& cpu);

}  // namespace aotiserve
