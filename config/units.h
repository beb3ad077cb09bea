// Reads the paths, durations and sizes that the server's settings and a model's both have.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include <absl/time/time.h>

#include "config/yaml_value.h"

namespace aotiserve {

inline constexpr absl::Duration kDay = absl::Hours(24);

// A relative path starts at `folder`, and `~/` at the user's home.
std::filesystem::path ResolvePath(const std::string& text, const std::filesystem::path& folder);
std::filesystem::path ReadPath(const YamlValue& value, const std::filesystem::path& folder);

absl::Duration ReadDuration(const YamlValue& value, absl::Duration least, absl::Duration most);

// "64MiB", "500 kB" or a count of bytes.
std::optional<int64_t> ParseSize(std::string_view text);
int64_t ReadSize(const YamlValue& value);

double ReadFraction(const YamlValue& value, double most);  // From 0 to `most`.

}  // namespace aotiserve
