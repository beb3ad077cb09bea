// A private folder for one unpacked package.
#pragma once

#include <filesystem>
#include <memory>

#include <absl/status/statusor.h>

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

 private:
  explicit ScratchFolder(std::filesystem::path path);

  std::filesystem::path path_;
  int lock_;  // Held while the folder is in use.
};

}  // namespace aotiserve
