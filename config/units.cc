#include "config/units.h"

#include <cmath>
#include <cstdlib>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "config/manifest.h"

namespace aotiserve {

namespace fs = std::filesystem;

fs::path ResolvePath(const std::string& text, const fs::path& folder) {
  const char* home = std::getenv("HOME");
  if (text.starts_with("~/") && home != nullptr) return fs::path(home) / text.substr(2);
  return folder / text;
}

fs::path ReadPath(const YamlValue& value, const fs::path& folder) {
  return ResolvePath(value.Text(), folder);
}

absl::Duration ReadDuration(const YamlValue& value, absl::Duration least, absl::Duration most) {
  const std::string text = value.Text();
  const absl::Duration duration = ParseDuration(text).value_or(absl::InfiniteDuration());
  if ((duration < least || duration > most) && !text.empty()) {
    value.Expected(absl::StrCat("a duration with its unit, from ", absl::FormatDuration(least),
                                " up to ", absl::FormatDuration(most), " (500us, 2ms, 1s)"));
  }
  return duration;
}

std::optional<int64_t> ParseSize(std::string_view text) {
  static const LazyRE2 kSize = {R"((?i)(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?)"};
  double size = 0;
  std::string prefix;
  std::string binary;
  if (!RE2::FullMatch(text, *kSize, &size, &prefix, &binary)) return std::nullopt;
  if (!prefix.empty()) {
    const size_t power = std::string_view("kmgt").find(absl::AsciiStrToLower(prefix)) + 1;
    size *= std::pow(binary.empty() ? 1000 : 1024, power);
  }
  if (size < 1 || size > 1e18) return std::nullopt;
  return static_cast<int64_t>(size);
}

int64_t ReadSize(const YamlValue& value) {
  const std::optional<int64_t> size = ParseSize(value.Text());
  if (!size) value.Expected("a size such as 512MiB");
  return size.value_or(0);
}

double ReadFraction(const YamlValue& value, double most) {
  double fraction = 0;
  const std::string text = value.Text();
  const bool valid = absl::SimpleAtod(text, &fraction) && fraction >= 0 && fraction <= most;
  if (!valid && !text.empty()) {
    value.Expected(absl::StrCat("a fraction from 0 to ", most, ", such as 0.02"));
  }
  return fraction;
}

}  // namespace aotiserve
