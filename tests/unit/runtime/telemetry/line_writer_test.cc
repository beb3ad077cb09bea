#include "runtime/telemetry/line_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <absl/base/no_destructor.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

namespace aotiserve {
namespace {

TEST(LineWriter, DropsWholeLinesWhileNobodyReadsAndThenSaysHowMany) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  static absl::NoDestructor<LineWriter> writer(
      ends[1], [](int64_t lines) { return absl::StrCat(lines, " lost."); });
  const std::string line = std::string(9999, 'x') + "\n";
  for (int i = 0; i < 500; ++i) writer->Write(line);
  const int64_t dropped = writer->dropped();
  EXPECT_GT(dropped, 250);

  std::string text;
  for (std::array<char, 4096> chunk{}; !text.ends_with(".");) {
    text.append(chunk.data(), read(ends[0], chunk.data(), chunk.size()));
  }
  const std::string note = absl::StrCat(dropped, " lost.");
  EXPECT_TRUE(text.ends_with("\n" + note));
  EXPECT_EQ(text.size(), (500 - dropped) * line.size() + note.size());
}

}  // namespace
}  // namespace aotiserve
