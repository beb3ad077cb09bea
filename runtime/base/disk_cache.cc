#include "runtime/base/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <map>
#include <ranges>
#include <utility>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/base/hash.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

// A file is named after its key's hash. It holds a hash of that name and the value, then the value.
constexpr std::string_view kPrefix = "cached-";
constexpr size_t kHashLength = 64;
constexpr int64_t kDiskBlock = 4096;

std::string Seal(const fs::path& file, std::string_view value) {
  return Sha256Of(file.filename().string() + Sha256Of(value));
}

}  // namespace

absl::Status DiskCache::CheckPrivate() const {
  struct stat info{};
  if (stat(folder_.c_str(), &info) != 0) return absl::ErrnoToStatus(errno, folder_.string());
  const bool trusted = info.st_uid == geteuid() || info.st_uid == 0;
  if (trusted && (info.st_mode & (S_IWGRP | S_IWOTH)) == 0) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("other users can write to ", folder_.string()));
}

std::optional<std::string> DiskCache::Find(std::string_view key) const {
  const fs::path file = folder_ / absl::StrCat(kPrefix, Sha256Of(key));
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);  // It fails for anything but a file.
  if (error || size < kHashLength || std::cmp_greater(size, most_bytes_) || !CheckPrivate().ok()) {
    return std::nullopt;
  }
  std::string bytes(size, '\0');
  std::ifstream(file, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  std::string value = bytes.substr(kHashLength);
  if (!bytes.starts_with(Seal(file, value))) return std::nullopt;
  fs::last_write_time(file, fs::file_time_type::clock::now(), error);
  return value;
}

absl::Status DiskCache::Store(std::string_view key, std::string_view value) const {
  std::error_code ignored;
  fs::create_directories(folder_.parent_path(), ignored);
  if (mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    return absl::ErrnoToStatus(errno, folder_.string());
  }
  RETURN_IF_ERROR(CheckPrivate());
  const fs::path file = folder_ / absl::StrCat(kPrefix, Sha256Of(key));
  std::string partial = file.string() + ".XXXXXX";
  const int fd = mkostemp(partial.data(), O_CLOEXEC);
  if (fd < 0) return absl::ErrnoToStatus(errno, folder_.string());
  close(fd);
  if (fs::is_directory(fs::symlink_status(file, ignored))) fs::remove_all(file, ignored);
  const bool stored = std::ofstream(partial, std::ios::binary)
                          << Seal(file, value) << value << std::flush &&
                      rename(partial.c_str(), file.c_str()) == 0;
  const int error = errno;
  unlink(partial.c_str());
  Trim();
  return stored ? absl::OkStatus() : absl::ErrnoToStatus(error, folder_.string());
}

// This also removes what a killed process has left half written. Other files are not ours.
void DiskCache::Trim() const {
  std::multimap<fs::file_time_type, std::pair<fs::path, int64_t>> files;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; file != end; file.increment(error)) {
    if (!file->path().filename().string().starts_with(kPrefix)) continue;
    const auto size = static_cast<int64_t>(file->file_size(error));
    if (!error) files.insert({file->last_write_time(error), {*file, std::max(size, kDiskBlock)}});
  }
  int64_t kept = 0;
  for (const auto& [file, size] : files | std::views::values | std::views::reverse) {
    if (size <= most_bytes_ - kept) {
      kept += size;
    } else {
      fs::remove(file, error);
    }
  }
}

}  // namespace aotiserve
