#include "config/paste_damage.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

#include "config/manifest.h"

namespace aotiserve {
namespace {

struct Damage {
  std::string (*repair)(const std::string& line);  // A sound line stays as it is.
  std::string_view advice;
};

std::string RemoveFence(const std::string& line) {
  static const LazyRE2 kFence = {R"(^\x{feff}?\s*(```|~~~))"};
  return RE2::PartialMatch(line, *kFence) ? "" : line;
}

std::string ReplaceNoBreakSpaces(const std::string& line) {
  return absl::StrReplaceAll(line, {{"\u00a0", " "}, {"\u2007", " "}, {"\u202f", " "}});
}

std::string ReplaceTabIndent(const std::string& line) {
  const size_t indent = std::min(line.find_first_not_of(" \t-"), line.size());
  return absl::StrReplaceAll(line.substr(0, indent), {{"\t", "  "}}) + line.substr(indent);
}

constexpr auto kDamages = std::to_array<Damage>({
    {RemoveFence, "this line is a Markdown code fence; remove it, and any other such line"},
    {ReplaceNoBreakSpaces,
     "this line has a no-break space, which YAML does not take for a space; retype its spaces, and "
     "those of any other line that was pasted"},
    {ReplaceTabIndent, "this line is indented with a tab, which YAML forbids; indent with spaces"},
});

// The problems once all damage is repaired, but for the kind `kept` in the first `count` lines.
std::vector<std::string> ProblemsAfterRepair(std::vector<std::string> lines,
                                             const std::filesystem::path& file,
                                             const Damage* kept = nullptr, size_t count = 0) {
  for (size_t i = 0; i < lines.size(); ++i) {
    for (const Damage& damage : kDamages) {
      if (&damage != kept || i >= count) lines[i] = damage.repair(lines[i]);
    }
  }
  return ParseManifest(absl::StrJoin(lines, "\n"), file).problems;
}

}  // namespace

std::vector<std::string> BlamePasteDamage(const std::string& text,
                                          const std::filesystem::path& file,
                                          const std::vector<std::string>& problems) {
  if (problems.empty()) return problems;
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  const std::vector<std::string> remaining = ProblemsAfterRepair(lines, file);
  if (remaining == problems) return problems;

  std::vector<std::string> blamed;
  for (const Damage& damage : kDamages) {
    const auto harmless_up_to = [&](size_t line) {
      return ProblemsAfterRepair(lines, file, &damage, line) == remaining;
    };
    if (harmless_up_to(lines.size())) continue;
    const auto numbers = std::views::iota(1, static_cast<int>(lines.size()) + 1);
    const int line = *std::ranges::partition_point(numbers, harmless_up_to);
    blamed.push_back(absl::StrCat(file.string(), ":", line, ": ", damage.advice));
  }
  // The repair guesses at a tab's width, so a problem that only it shows may not be real.
  for (const std::string& problem : problems) {
    if (std::ranges::count(remaining, problem) > 0) blamed.push_back(problem);
  }
  return blamed.empty() ? problems : blamed;
}

}  // namespace aotiserve
