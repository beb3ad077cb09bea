#include "runtime/base/disk_cache.h"

#include <fstream>
#include <thread>

#include "runtime/package/scratch_folder.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class DiskCacheTest : public testing::Test {
 protected:
  fs::path OnlyFile() const { return *fs::directory_iterator(folder); }

  const std::unique_ptr<ScratchFolder> scratch = *ScratchFolder::Create();
  const fs::path folder = scratch->path() / "new/cache";
  const DiskCache cache{folder, /*most_bytes=*/35'000};
};

TEST_F(DiskCacheTest, MissesAfterAnyDamageAndMendsItAtTheNextStore) {
  const std::vector<std::function<void(const fs::path&)>> damages = {
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) - 1); },
      [](const fs::path& file) { fs::resize_file(file, 0); },
      [](const fs::path& file) { std::fstream(file).seekp(-1, std::ios::end) << "!"; },
      [](const fs::path& file) { fs::remove_all(file.parent_path()); },
      [](const fs::path& file) { fs::remove(file) && fs::create_directories(file / "inner"); },
      [](const fs::path& /*file*/) {}};
  for (const auto& damage : damages) {
    EXPECT_EQ(cache.Find("key"), std::nullopt);
    ASSERT_EQ(Outcome(cache.Store("key", "value")), "OK");
    EXPECT_EQ(cache.Find("key"), "value");
    damage(OnlyFile());
  }
}

TEST_F(DiskCacheTest, TakesNoKeysValueForAnothers) {
  ASSERT_TRUE(cache.Store("one", "1").ok());
  const fs::path saved = scratch->path() / "saved";
  fs::rename(OnlyFile(), saved);
  ASSERT_TRUE(cache.Store("two", "2").ok());
  fs::rename(saved, OnlyFile());
  EXPECT_EQ(cache.Find("two"), std::nullopt);
}

TEST_F(DiskCacheTest, IsPrivateAndTrustsNoFolderThatOthersCanWriteTo) {
  ASSERT_TRUE(cache.Store("key", "value").ok());
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  fs::permissions(folder, fs::perms::all);
  EXPECT_EQ(cache.Find("key"), std::nullopt);
  EXPECT_THAT(Outcome(cache.Store("key", "value")), HasSubstr("other users can write"));
}

TEST_F(DiskCacheTest, RemovesWhatWentUnusedForLongestAndNoFileOfTheUsers) {
  const std::string value(10'000, 'x');
  for (const char* key : {"a", "b", "c"}) ASSERT_TRUE(cache.Store(key, value).ok());
  std::ofstream(folder / "notes") << value;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }
  EXPECT_TRUE(cache.Find("a") && cache.Find("c"));
  ASSERT_TRUE(cache.Store("d", value).ok());
  EXPECT_TRUE(cache.Find("a") && !cache.Find("b") && cache.Find("c") && cache.Find("d"));
  EXPECT_TRUE(fs::exists(folder / "notes"));
}

TEST_F(DiskCacheTest, NeverGivesPartOfAValueWhileOthersWriteIt) {
  std::vector<std::jthread> servers;
  for (const char letter : {'a', 'b', 'c'}) {
    servers.emplace_back([this, letter] {
      for (int i = 0; i < 100; ++i) {
        EXPECT_EQ(Outcome(cache.Store("key", std::string(5000, letter))), "OK");
        const std::string found = cache.Find("key").value_or("?");
        EXPECT_EQ(found, std::string(5000, found[0]));
      }
    });
  }
}

}  // namespace
}  // namespace aotiserve
