#include "runtime/base/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <string>

#ifdef AOTISERVE_TCMALLOC
#include <gperftools/malloc_extension_c.h>
#endif

namespace aotiserve {
namespace {

// From lines that start with a name and a number.
std::map<std::string, int64_t> ReadTable(const std::filesystem::path& file) {
  std::map<std::string, int64_t> table;
  std::ifstream lines(file);
  for (std::string name; lines >> name >> table[name];) {
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return table;
}

}  // namespace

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

MemoryUse HostMemory(const std::filesystem::path& cgroup, const std::filesystem::path& meminfo) {
  std::map<std::string, int64_t> machine = ReadTable(meminfo);
  const int64_t total = machine["MemTotal:"] * 1024;

  // Only one version of cgroups has these files. With no limit, v2 says "max".
  MemoryUse container;
  std::ifstream(cgroup / "memory.max") >> container.total;
  std::ifstream(cgroup / "memory.current") >> container.used;
  std::ifstream(cgroup / "memory/memory.limit_in_bytes") >> container.total;
  std::ifstream(cgroup / "memory/memory.usage_in_bytes") >> container.used;
  if (container.total <= 0 || container.total >= total) {
    return {total - machine["MemAvailable:"] * 1024, total};
  }
  // Weights and code are mapped files, which are in use.
  std::map<std::string, int64_t> v2 = ReadTable(cgroup / "memory.stat");
  std::map<std::string, int64_t> v1 = ReadTable(cgroup / "memory/memory.stat");
  const int64_t cached = v2["active_file"] + v2["inactive_file"] - v2["file_mapped"] +
                         v1["total_active_file"] + v1["total_inactive_file"] -
                         v1["total_mapped_file"];
  container.used -= std::max<int64_t>(cached, 0);
  return container;
}

int64_t ResidentBytes(int pid) {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

int64_t ProportionalBytes(int pid) {
  std::ifstream totals("/proc/" + std::to_string(pid) + "/smaps_rollup");
  int64_t kib = 0;
  for (std::string word; totals >> word;) {
    if (word == "Pss:") totals >> kib;
  }
  return kib << 10;
}

int64_t FileSize(const std::filesystem::path& file) {
  std::error_code missing;
  const uintmax_t size = std::filesystem::file_size(file, missing);
  return missing ? 0 : static_cast<int64_t>(size);
}

void ReturnFreeMemory([[maybe_unused]] size_t kept) {
#ifdef AOTISERVE_TCMALLOC
  size_t free = 0;
  MallocExtension_GetNumericProperty("tcmalloc.pageheap_free_bytes", &free);
  if (free > kept) MallocExtension_ReleaseToSystem(free - kept);
#endif
}

}  // namespace aotiserve
