// Everything that is worked out about a package before it is loaded to serve. Each stage gives one
// value, which never changes afterwards: Package -> Signature -> ProbeVerdict -> Deployment.
#pragma once

#include <filesystem>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "runtime/package/package.h"
#include "runtime/serving/compiled/probe_worker.h"

namespace aotiserve {

// Where a model runs.
struct Deployment {
  std::vector<Device> devices;
  int instances = 1;      // On each device.
  bool isolated = false;  // The model runs in worker processes.
  std::string isolation_reason;
};

struct Analysis {
  Package package;
  Signature inputs;                      // It has no outputs, since only a run shows those.
  absl::StatusOr<ProbeVerdict> verdict;  // Or why the model cannot run on this machine.
  Tolerance tolerance;
  ProbeCost probe_cost;  // Nothing, if the verdict came from the cache.
  Deployment deployment;

  std::vector<std::string> Warnings() const;
  std::string DescribeDevices() const;
  std::string DescribeVariants() const;  // Empty if none is used.
  // With the padding, and on further lines any remedy.
  std::string DescribeMerging() const;
};

// Reads the package, and probes it in a worker process, so none of its code runs in this one unless
// its GPU admits no worker. Every error names the file. `cache` is the folder of the probes'
// results, or empty.
//
// The warm-up is planned for the GPU memory that is free, so CUDA models load one at a time. For
// such a model this waits for its turn, and sets `gpu_turn`. Keep that until the model has started.
absl::StatusOr<Analysis> Analyse(const ModelConfig& config, const std::filesystem::path& cache,
                                 std::stop_token stop, std::unique_lock<std::mutex>& gpu_turn);

}  // namespace aotiserve
