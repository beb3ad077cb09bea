// How many cores this process may keep busy.
#pragma once

#include <filesystem>

namespace aotiserve {

// The cores it may run on, or the container's CPU limit rounded up if that is lower.
int UsableCores(const std::filesystem::path& cgroup = "/sys/fs/cgroup");

}  // namespace aotiserve
