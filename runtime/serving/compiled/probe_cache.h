// Remembers what the probes found, so that the next start need not run them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/base/disk_cache.h"
#include "runtime/package/package.h"
#include "runtime/probing/verdict.h"

namespace aotiserve {

// All that is known only once a model has run.
struct ProbeFindings {
  Signature inputs;
  ProbeVerdict verdict;
};

// The entry for one package, with its settings, for this program on this hardware.
class ProbeCacheEntry {
 public:
  // With an empty `folder`, nothing is found or stored.
  ProbeCacheEntry(const std::filesystem::path& folder, const ModelConfig& config,
                  const Package& package, Device device);

  std::optional<ProbeFindings> Find() const;
  // A failure is only logged.
  void Store(const ProbeFindings& findings) const;

 private:
  DiskCache cache_;
  std::optional<std::string> key_;
};

}  // namespace aotiserve
