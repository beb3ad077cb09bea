#include "runtime/lifecycle/checksums.h"

#include <fstream>

#include "runtime/lifecycle/fingerprint.h"
#include "runtime/package/scratch_folder.h"
#include "tests/unit/support.h"

namespace aotiserve {
namespace {

using testing::HasSubstr;

TEST(Checksums, HoldAFileToItsMd5AndCountAmongAModelsFiles) {
  const std::unique_ptr<ScratchFolder> folder = *ScratchFolder::Create();
  const std::filesystem::path file = folder->path() / "labels.txt";
  const ModelConfig config = {.md5_checksums = {{file, "7707d6ae4e027c70eea2a935c2296f21"}}};
  EXPECT_THAT(Outcome(VerifyChecksums(config)),
              HasSubstr("has a checksum in config.pbtxt: No such"));

  std::ofstream(file) << std::string(1'000'000, 'a');
  EXPECT_EQ(Outcome(VerifyChecksums(config)), "OK");

  Fingerprint fingerprint(config);
  std::ofstream(file) << "abc";
  EXPECT_THAT(
      Outcome(VerifyChecksums(config)),
      HasSubstr("labels.txt: its MD5 is 900150983cd24fb0d6963f7d28e17f72, but config.pbtxt"));
  EXPECT_FALSE(fingerprint.Matches(config));
}

}  // namespace
}  // namespace aotiserve
