// How much memory the machine has, and how much is taken by any process.
#pragma once

#include <cstdint>
#include <filesystem>

namespace aotiserve {

struct DeviceMemory {
  int64_t used = 0;
  int64_t total = 0;
};

// The container's, if it has a limit, or else the machine's. Cached files count as free.
DeviceMemory HostMemory(const std::filesystem::path& cgroup = "/sys/fs/cgroup",
                        const std::filesystem::path& meminfo = "/proc/meminfo");

// Gives the system what this process has freed.
void ReturnFreeMemory();

}  // namespace aotiserve
