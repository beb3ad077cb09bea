// Tells whether the files of a model have changed.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "config/manifest.h"

namespace aotiserve {

// What `stat` says of a file, through links. Any write or swap changes it, and so does a mere copy.
using FileStamp = std::array<int64_t, 5>;

// One for each file that the model is loaded from, be it there or not.
std::vector<FileStamp> StampFiles(const ModelConfig& config);

// Stands for the bytes of a model's files at one moment.
class Fingerprint {
 public:
  explicit Fingerprint(const ModelConfig& config);

  // Whether the files hold the same bytes now. They are read only if their stamps have changed.
  bool Matches(const ModelConfig& config);

  const std::string& package_sha256() const { return digests_.front(); }

 private:
  std::vector<FileStamp> stamps_;
  std::vector<std::string> digests_;
};

}  // namespace aotiserve
