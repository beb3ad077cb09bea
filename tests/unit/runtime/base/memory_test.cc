#include <fstream>
#include <map>

#include <gtest/gtest.h>

#include "runtime/base/resources.h"
#include "runtime/package/scratch_folder.h"

namespace aotiserve {
namespace {

// Used and total, on a machine with 600 of 1000 kB available.
std::pair<int64_t, int64_t> Read(const std::map<std::string, std::string>& cgroup) {
  const auto folder = ScratchFolder::Create().value();
  std::filesystem::create_directory(folder->path() / "memory");
  for (const auto& [name, text] : cgroup) std::ofstream(folder->path() / name) << text;
  std::ofstream(folder->path() / "meminfo") << "MemTotal:  1000 kB\nMemAvailable:  600 kB\n";
  const MemoryUse memory = HostMemory(folder->path(), folder->path() / "meminfo");
  return {memory.used, memory.total};
}

TEST(HostMemory, IsTheMachinesWithoutALimit) {
  const std::pair<int64_t, int64_t> machine = {400 * 1024, 1000 * 1024};
  EXPECT_EQ(Read({}), machine);
  EXPECT_EQ(Read({{"memory.max", "max"}, {"memory.current", "5"}}), machine);
  EXPECT_EQ(Read({{"memory/memory.limit_in_bytes", "9223372036854771712"}}), machine);
}

TEST(HostMemory, IsTheContainersLessTheFilesThatAreOnlyCached) {
  const std::pair<int64_t, int64_t> container = {600, 1000};
  EXPECT_EQ(
      Read({{"memory.max", "1000"},
            {"memory.current", "900"},
            {"memory.stat", "anon 5\nactive_file 250\ninactive_file 150\nfile_mapped 100\n"}}),
      container);
  EXPECT_EQ(Read({{"memory/memory.limit_in_bytes", "1000"},
                  {"memory/memory.usage_in_bytes", "900"},
                  {"memory/memory.stat", "total_inactive_file 400\ntotal_mapped_file 100\n"}}),
            container);
}

}  // namespace
}  // namespace aotiserve
