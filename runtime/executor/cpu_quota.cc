#include "runtime/executor/cpu_quota.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

namespace aotiserve {

int UsableCores(const std::filesystem::path& cgroup) {
  cpu_set_t allowed;
  const int cores =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  // With no limit, cgroup v2 says "max" and v1 says -1.
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(cgroup / "cpu.max") >> quota >> period;
  std::ifstream(cgroup / "cpu/cpu.cfs_quota_us") >> quota;
  std::ifstream(cgroup / "cpu/cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return cores;
  return static_cast<int>(std::min<int64_t>(cores, (quota + period - 1) / period));
}

}  // namespace aotiserve
