// The cores and the memory that this process may use, within its container's limits.
#pragma once

#include <cstdint>
#include <filesystem>

#include <absl/time/time.h>

namespace aotiserve {

// The cores that it may run on, or the container's CPU limit rounded up if that is lower.
int UsableCores(const std::filesystem::path& cgroup = "/sys/fs/cgroup");

struct MemoryUse {
  int64_t used = 0;
  int64_t total = 0;
};

// The container's memory if it has a limit, and else the machine's. Every process counts, and
// cached files count as free.
MemoryUse HostMemory(const std::filesystem::path& cgroup = "/sys/fs/cgroup",
                     const std::filesystem::path& meminfo = "/proc/meminfo");

// The resident memory of a process, or 0 if it has ended.
int64_t ResidentBytes(int pid);

// The same, with a part of each page that it shares with others. This takes some milliseconds.
int64_t ProportionalBytes(int pid);

// 0 for anything but a file.
int64_t FileSize(const std::filesystem::path& file);

// Gives the system what this process has freed, except for `kept` bytes.
void ReturnFreeMemory(size_t kept = 0);

// A process that serves does so this often. What it keeps spares most models their page faults.
inline constexpr absl::Duration kTrimInterval = absl::Seconds(3);
inline constexpr size_t kKeptHeap = 64 << 20;

}  // namespace aotiserve
