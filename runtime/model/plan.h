// Everything that is worked out about a model before it is loaded to serve.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"
#include "runtime/batching/batch_queue.h"
#include "runtime/package/package.h"
#include "runtime/signature/validate.h"

namespace aotiserve {

struct Plan {
  Package package;
  Signature signature;
  std::vector<Device> devices;
  int instances = 1;  // On each device.

  // Why it cannot run on this machine. If so, there are no outputs, and what follows is not set.
  absl::Status problem;

  BatchLimits limits;
  std::string merging_reason;          // Why requests are merged, or are not.
  std::optional<ValidInputs> warm_up;  // An input that it ran on. Nothing if a run leaves a trace.
  int probe_runs = 0;
  absl::Duration probe_time;
};

// Reads the package, and probes it in a worker process: none of its code runs in this one. Every
// error names the file.
absl::StatusOr<Plan> MakePlan(const ModelConfig& config, std::stop_token stop = {});

}  // namespace aotiserve
