#include "runtime/lifecycle/fingerprint.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include <absl/crc/crc32c.h>

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> FilesOf(const ModelConfig& config) {
  std::vector<fs::path> files = {config.path, config.sample};
  files.insert(files.end(), config.op_libraries.begin(), config.op_libraries.end());
  for (const auto& [file, md5] : config.md5_checksums) {
    if (file != config.path) files.push_back(file);
  }
  return files;
}

int64_t SizeIn(const FileStamp& stamp) { return stamp[0]; }

uint32_t Digest(const ModelConfig& config) {
  absl::crc32c_t digest{};
  std::string block(1 << 16, '\0');
  for (const fs::path& file : FilesOf(config)) {
    if (std::error_code ignored; !fs::is_regular_file(file, ignored)) continue;
    std::ifstream stream(file, std::ios::binary);
    while (const size_t size = stream.read(block.data(), std::ssize(block)).gcount()) {
      digest = absl::ExtendCrc32c(digest, {block.data(), size});
    }
  }
  return static_cast<uint32_t>(digest);
}

}  // namespace

std::vector<FileStamp> StampFiles(const ModelConfig& config) {
  std::vector<FileStamp> stamps;
  for (const fs::path& file : FilesOf(config)) {
    struct stat info{};
    stat(file.c_str(), &info);
    stamps.push_back({info.st_size, static_cast<int64_t>(info.st_ino),
                      absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim)),
                      absl::ToUnixNanos(absl::TimeFromTimespec(info.st_ctim)),
                      static_cast<int64_t>(info.st_dev)});
  }
  return stamps;
}

Fingerprint::Fingerprint(const ModelConfig& config)
    : stamps_(StampFiles(config)), digest_(Digest(config)) {}

bool Fingerprint::Matches(const ModelConfig& config) {
  std::vector<FileStamp> stamps = StampFiles(config);
  if (stamps == stamps_) return true;
  if (!std::ranges::equal(stamps, stamps_, {}, SizeIn, SizeIn) || Digest(config) != digest_) {
    return false;
  }
  stamps_ = std::move(stamps);
  return true;
}

}  // namespace aotiserve
