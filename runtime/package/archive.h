// Reads a zip file that may be damaged.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

struct zip;

namespace aotiserve {

// Every read checks the entry's size and CRC, since a damaged package loads and answers wrongly.
// Not thread-safe.
class Archive {
 public:
  static constexpr int64_t kMostEntries = 100'000;
  static constexpr uint64_t kMostUnpackedBytes = uint64_t{256} << 30;
  static constexpr uint64_t kMostBytesInMemory = uint64_t{1} << 30;

  struct Entry {
    std::string name;  // Relative, with no "..".
    uint64_t size;
    uint64_t index;
  };

  // Fails if the archive is past a limit, or if a name would escape the folder it is unpacked in.
  static absl::StatusOr<Archive> Open(const std::filesystem::path& file);

  const std::vector<Entry>& files() const { return files_; }

  absl::Status Verify(const Entry& entry) const;
  absl::StatusOr<std::string> Read(const Entry& entry) const;
  absl::Status Extract(const Entry& entry, const std::filesystem::path& to) const;

 private:
  absl::Status Stream(const Entry& entry, absl::FunctionRef<void(std::string_view)> sink) const;

  std::shared_ptr<zip> zip_;
  std::vector<Entry> files_;
};

}  // namespace aotiserve
