#include <fstream>

#include <gmock/gmock.h>

#include "config/target.h"
#include "runtime/package/scratch_folder.h"

namespace aotiserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Manifest Read(const std::string& text) {
  const std::unique_ptr<ScratchFolder> folder = *ScratchFolder::Create();
  std::ofstream(folder->path() / "m.yaml") << text;
  return ManifestFor(folder->path() / "m.yaml");
}

TEST(PasteDamage, IsNamedWithItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"models:\n\u00a0\u00a0- name: a\n\u00a0\u00a0\u00a0\u00a0path: a\n",
       ":2: this line has a no-break"},
      {"# a\u00a0b\nmodels:\n  - name: a\n    path:\u00a0a\n", ":4: this line has a no-break"},
      {"models:\r\n  -\u202fname: a\r\n    path: a\r\n", ":2: this line has a no-break"},
      {"models:\n\t- name: a\n\t\tpath: a\n", ":2: this line is indented with a tab"},
      {"models:\n\t- name: a\n\t  path: a\n", ":2: this line is indented with a tab"},
      {"models:\n  - name: a\n\tpath: a\n", ":3: this line is indented with a tab"},
      {"models:\n- name: a\n\tpath: a\n", ":3: this line is indented with a tab"},
      {"models:\n      - name: a\n\tpath: a\n", ":3: this line is indented with a tab"},
      {"models:\n  - name: a\n  \tpath: a\n", ":3: this line is indented with a tab"},
      {"models: [{name: a, path: a}]\nserver:\n\thost: a\n",
       ":3: this line is indented with a tab"},
      {"```yaml\nmodels:\n  - name: a\n    path: a\n```\n", ":1: this line is a Markdown"},
      {"\ufeff```\nmodels: [{name: a, path: a}]\n", ":1: this line is a Markdown"},
      {"models:\n  - name: a\n    path: a\n```", ":4: this line is a Markdown"},
  };
  for (const auto& [text, complaint] : cases) {
    EXPECT_THAT(Read(text).problems, ElementsAre(HasSubstr(complaint))) << text;
  }
}

TEST(PasteDamage, IsNamedBesideOtherDamageAndOtherMistakes) {
  EXPECT_THAT(Read("```\nmodels:\n\u00a0 - {name: a, path: a}\n```\n").problems,
              ElementsAre(HasSubstr(":1: this line is a Markdown"),
                          HasSubstr(":3: this line has a no-break")));
  EXPECT_THAT(
      Read("models:\n- {name: a, path: a, thread: 1}\n- {name: b,\u00a0path: b}\n").problems,
      ElementsAre(HasSubstr(":3: this line has a no-break"), HasSubstr(":2: unknown key")));
}

TEST(PasteDamage, IsNeitherBlamedNorRepairedWhereItDoesNoHarm) {
  const Manifest sound = Read("{\n\t\"models\": [{name: a\u00a0b, path: a}]\n}  # a\u00a0b\n");
  ASSERT_THAT(sound.problems, IsEmpty());
  EXPECT_EQ(sound.models.at(0).name, "a\u00a0b");
  EXPECT_THAT(Read("{\n\tmodels: [{name: a\u00a0b, path: a, thread: 1}]\n}  # a\u00a0b\n").problems,
              ElementsAre(HasSubstr("unknown key")));
}

}  // namespace
}  // namespace aotiserve
