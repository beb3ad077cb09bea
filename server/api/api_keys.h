// The keys of which a client must send one, as `Authorization: Bearer KEY`.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "runtime/base/mutex.h"

namespace aotiserve {

// It keeps only the keys' hashes, and no message of its own holds a key. Copies share the keys.
// Thread-safe.
class ApiKeys {
 public:
  // The file has a key on each line. With no file, every client is admitted.
  static absl::StatusOr<ApiKeys> Load(const std::filesystem::path& file);

  // Reads the file again. Even if that fails, only keys that are in it now admit anyone.
  absl::Status Reload() const;

  bool are_needed() const { return state_ != nullptr; }
  // The key in that header, or UNAUTHENTICATED. It is empty if the server asks for none.
  absl::StatusOr<std::string_view> Check(std::string_view authorization) const;

 private:
  struct State {
    const std::filesystem::path file;
    Mutex mutex;
    std::set<std::string> hashes ABSL_GUARDED_BY(mutex);
  };

  std::shared_ptr<State> state_;
};

}  // namespace aotiserve
