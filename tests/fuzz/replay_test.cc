#include <filesystem>
#include <fstream>
#include <sstream>

#include <gtest/gtest.h>

#include "tests/fuzz/targets.h"

namespace aotiserve::fuzz {
namespace {

// A file named good-* gets through, so that a fuzzer starts deep in the code. No other does.
void Replay(const std::string& folder, bool (*target)(std::string_view)) {
  int files = 0;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator("tests/fuzz/corpus/" + folder)) {
    const std::string bytes = (std::ostringstream() << std::ifstream(file).rdbuf()).str();
    EXPECT_EQ(target(bytes), file.filename().string().starts_with("good-")) << file;
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST(Corpus, OfRequestsIsHandled) { Replay("request", Request); }
TEST(Corpus, OfFramesIsHandled) { Replay("frames", Frames); }
TEST(Corpus, OfHttpIsHandled) { Replay("http", Http); }
TEST(Corpus, OfPackagesIsHandled) { Replay("package", Package); }
TEST(Corpus, OfManifestsIsHandled) { Replay("manifest", Manifest); }

}  // namespace
}  // namespace aotiserve::fuzz
