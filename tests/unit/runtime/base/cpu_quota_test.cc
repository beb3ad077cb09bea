#include <fstream>

#include <gtest/gtest.h>

#include "runtime/base/resources.h"
#include "runtime/package/scratch_folder.h"

namespace aotiserve {
namespace {

int CoresWith(const std::vector<std::pair<std::string, std::string>>& files) {
  const std::unique_ptr<ScratchFolder> cgroup = ScratchFolder::Create().value();
  std::filesystem::create_directory(cgroup->path() / "cpu");
  for (const auto& [name, text] : files) std::ofstream(cgroup->path() / name) << text;
  return UsableCores(cgroup->path());
}

TEST(UsableCores, RoundsAQuotaUpInEitherVersionOfCgroups) {
  EXPECT_EQ(CoresWith({{"cpu.max", "50000 100000\n"}}), 1);
  EXPECT_EQ(
      CoresWith({{"cpu/cpu.cfs_quota_us", "100000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}), 1);
}

TEST(UsableCores, IsEveryCoreWithoutALowerQuota) {
  const int all = CoresWith({});
  EXPECT_GE(all, 1);
  EXPECT_EQ(CoresWith({{"cpu.max", "max 100000\n"}}), all);
  EXPECT_EQ(CoresWith({{"cpu.max", "900000000 100000\n"}}), all);
  EXPECT_EQ(CoresWith({{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
            all);
}

}  // namespace
}  // namespace aotiserve
