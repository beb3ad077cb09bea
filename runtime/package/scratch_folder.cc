#include "runtime/package/scratch_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>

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
