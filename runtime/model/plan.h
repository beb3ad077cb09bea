// Everything that is worked out about a model before it is loaded to serve.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"
#include "runtime/batching/scheduler.h"
#include "runtime/executor/warm_up.h"
#include "runtime/package/package.h"
#include "runtime/signature/validate.h"

namespace aotiserve {

struct Plan {
  Package package;
  Signature compiled;   // What can run.
  Signature signature;  // What is accepted, with filling, splitting and padding.
  std::vector<Device> devices;
  int instances = 1;      // On each device.
  bool isolated = false;  // It is served from worker processes.
  std::string isolation_reason;

  // Why it cannot run on this machine. If so, there are no outputs, and what follows is not set.
  absl::Status problem;

  BatchLimits limits;
  std::string merging_reason;  // Why requests are merged, or are not.
  std::string padding_hint;    // The manifest lines that would merge more. Empty if none would.
  bool repeatable = false;     // It has no state or randomness.
  bool stateful = false;       // A run may change the next one.
  WarmUpPlan warm_up;
  int probe_runs = 0;
  absl::Duration probe_time;

  bool convolves() const { return package.wrapper && package.wrapper->convolves; }

  std::string DescribeDevices() const;
  std::string DescribeMerging() const;
  std::string Summary() const;  // Both, in one line.
};

// Reads the package, and probes it in a worker process: none of its code runs in this one. Every
// error names the file.
absl::StatusOr<Plan> MakePlan(const ModelConfig& config, std::stop_token stop = {});

}  // namespace aotiserve
