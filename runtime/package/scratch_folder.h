// A private folder for one unpacked package.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string_view>

#include <absl/status/statusor.h>

#include "runtime/base/mutex.h"

namespace aotiserve {

// Lives under TMPDIR, and is removed with this object. Each has a new name, since loading a library
// from a path that was loaded before gives the old weights.
class ScratchFolder {
 public:
  // Also removes this user's folders that a killed process left behind.
  static absl::StatusOr<std::unique_ptr<ScratchFolder>> Create();

  // For a process that is about to end without running destructors.
  static void RemoveAll();

  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

  // Keeps the bytes of the files that are there now, even if something else deletes them. They are
  // mapped, which takes neither memory nor descriptors. Call this once.
  absl::Status Remember();
  // Those files.
  const std::map<std::filesystem::path, std::string_view>& files() const { return files_; }
  // Writes the ones that have been deleted again. Thread-safe.
  absl::Status Restore();

 private:
  explicit ScratchFolder(std::filesystem::path path);

  std::filesystem::path path_;
  std::map<std::filesystem::path, std::string_view> files_;
  Mutex mutex_;
  int lock_ ABSL_GUARDED_BY(mutex_);  // Held while the folder is in use.
};

}  // namespace aotiserve
