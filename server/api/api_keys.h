// The keys of which a client must send one, as `Authorization: Bearer KEY`.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace aotiserve {

// It keeps only the keys' hashes, and no message of its own holds a key. Thread-safe.
class ApiKeys {
 public:
  // The file has a key on each line. With no file, every client is admitted.
  static absl::StatusOr<ApiKeys> Load(const std::filesystem::path& file);

  bool are_needed() const { return !hashes_.empty(); }
  // UNAUTHENTICATED unless the value of that header admits its client.
  absl::Status Check(std::string_view authorization) const;

 private:
  std::set<std::string> hashes_;
};

}  // namespace aotiserve
