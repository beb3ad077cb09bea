#include "runtime/executor/device_memory.h"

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

DeviceMemory HostMemory(const std::filesystem::path& cgroup, const std::filesystem::path& meminfo) {
  std::map<std::string, int64_t> machine = ReadTable(meminfo);
  const int64_t total = machine["MemTotal:"] * 1024;

  // Only one version of cgroups has these files. With no limit, v2 says "max".
  DeviceMemory container;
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

void ReturnFreeMemory() {
#ifdef AOTISERVE_TCMALLOC
  MallocExtension_ReleaseFreeMemory();
#endif
}

}  // namespace aotiserve
