#include "runtime/package/scratch_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <random>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "aotiserve-unpacked-";

// Process ids repeat among containers that share a volume.
const std::string& OwnPrefix() {
  static const std::string kOwn = absl::StrCat(kPrefix, absl::Hex(std::random_device()()), "-");
  return kOwn;
}

int OpenFolder(const fs::path& path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void RemoveAbandoned(const fs::path& parent) {
  std::error_code ignored;
  for (const fs::path& folder : fs::directory_iterator(parent, ignored)) {
    // An empty folder may be one that its owner is about to lock.
    if (!folder.filename().string().starts_with(kPrefix) || fs::is_empty(folder, ignored)) continue;
    const int fd = OpenFolder(folder);
    if (fd < 0) continue;
    struct stat info{};
    if (fstat(fd, &info) == 0 && info.st_uid == geteuid() && flock(fd, LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(folder, ignored);
    }
    close(fd);
  }
}

}  // namespace

ScratchFolder::ScratchFolder(fs::path path) : path_(std::move(path)), lock_(OpenFolder(path_)) {
  flock(lock_, LOCK_EX);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  close(lock_);
  for (const auto& [file, bytes] : files_) munmap(const_cast<char*>(bytes.data()), bytes.size());
}

absl::Status ScratchFolder::Remember() {
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(path_)) {
    if (!file.is_regular_file()) continue;
    const size_t size = file.file_size();
    const int fd = open(file.path().c_str(), O_RDONLY | O_CLOEXEC);
    const absl::Cleanup close_it = [fd] { close(fd); };
    void* bytes = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0) : nullptr;
    if (bytes == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map its files");
    files_[file] = {static_cast<const char*>(bytes), size};
  }
  return absl::OkStatus();
}

absl::Status ScratchFolder::Restore() try {
  const MutexLock lock(mutex_);
  fs::create_directories(path_.parent_path());
  if (mkdir(path_.c_str(), S_IRWXU) == 0) {
    close(std::exchange(lock_, OpenFolder(path_)));
    flock(lock_, LOCK_EX);
  }
  // Once the folder was gone, anyone could have taken its name.
  struct stat info{};
  if (lstat(path_.c_str(), &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != geteuid()) {
    return absl::FailedPreconditionError(
        "its temporary folder was deleted, and cannot be made again");
  }
  for (const auto& [file, bytes] : files_) {
    if (fs::exists(file)) continue;
    fs::create_directories(file.parent_path());
    if (std::ofstream(file, std::ios::binary) << bytes << std::flush) continue;
    const absl::Status full = absl::ErrnoToStatus(errno, "cannot restore its deleted files");
    fs::remove(file);
    return full;
  }
  return absl::OkStatus();
} catch (const fs::filesystem_error& error) {
  return absl::FailedPreconditionError(error.what());
}

void ScratchFolder::RemoveAll() {
  std::error_code ignored;
  for (const fs::path& folder : fs::directory_iterator(fs::temp_directory_path(ignored), ignored)) {
    if (folder.filename().string().starts_with(OwnPrefix())) fs::remove_all(folder, ignored);
  }
}

absl::StatusOr<std::unique_ptr<ScratchFolder>> ScratchFolder::Create() {
  const auto unusable = [](std::string_view why) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot unpack it in the temporary folder (", why,
                     "); set TMPDIR to a writable folder that allows execution"));
  };
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) return unusable(error.message());
  if (struct statvfs mount{}; statvfs(parent.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC)) {
    return unusable("it is mounted noexec");
  }
  RemoveAbandoned(parent);
  std::string name = fs::absolute(parent) / absl::StrCat(OwnPrefix(), "XXXXXX");
  if (mkdtemp(name.data()) == nullptr) return unusable(std::generic_category().message(errno));
  return std::unique_ptr<ScratchFolder>(new ScratchFolder(name));
}

}  // namespace aotiserve
