// Cryptographic hashes, in lower-case hex as sha256sum prints them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace aotiserve {

absl::StatusOr<std::string> Sha256OfFile(const std::filesystem::path& file);
absl::StatusOr<std::string> Md5OfFile(const std::filesystem::path& file);
std::string Sha256Of(std::string_view bytes);

}  // namespace aotiserve
