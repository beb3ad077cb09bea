// A folder of values that are slow to work out. Any number of threads and processes may share it,
// and anything may delete or damage its files at any time. Whatever goes wrong is only a miss.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/status.h>

namespace aotiserve {

class DiskCache {
 public:
  // The folder is made when the first value is stored.
  explicit DiskCache(std::filesystem::path folder, int64_t most_bytes = int64_t{256} << 20)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  std::optional<std::string> Find(std::string_view key) const;
  // Makes room by removing the values that have gone unused for longest.
  absl::Status Store(std::string_view key, std::string_view value) const;

 private:
  // Whoever can write to the folder could plant a value.
  absl::Status CheckPrivate() const;
  void Trim() const;

  std::filesystem::path folder_;
  int64_t most_bytes_;
};

}  // namespace aotiserve
