// Everything that is worked out about a package before it is loaded to serve. Each stage gives one
// value, which never changes afterwards: Package -> Signature -> ProbeVerdict -> Deployment.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "runtime/package/package.h"
#include "runtime/probing/verdict.h"

namespace aotiserve {

// Where a model runs.
struct Deployment {
  std::vector<Device> devices;
  int instances = 1;      // On each device.
  bool isolated = false;  // The model runs in worker processes.
  std::string isolation_reason;
};

struct ProbeCost {
  int runs = 0;
  absl::Duration time;
};

struct Analysis {
  Package package;
  Signature inputs;                      // It has no outputs, since only a run shows those.
  absl::StatusOr<ProbeVerdict> verdict;  // Or why the model cannot run on this machine.
  Tolerance tolerance;
  ProbeCost probe_cost;
  Deployment deployment;

  std::vector<std::string> Warnings() const;
  std::string DescribeDevices() const;
  // With the padding, and on further lines any remedy.
  std::string DescribeMerging() const;
};

// Reads the package, and probes it in a worker process, so none of its code runs in this one. Every
// error names the file.
absl::StatusOr<Analysis> Analyse(const ModelConfig& config, std::stop_token stop = {});

}  // namespace aotiserve
