// Runs a package's probes in worker processes, which they may crash.
#pragma once

#include <memory>
#include <stop_token>

#include "runtime/executor/worker/worker.h"
#include "runtime/package/package.h"
#include "runtime/probing/verdict.h"

namespace aotiserve {

struct ProbeCost {
  int runs = 0;
  absl::Duration time;
};

struct ProbeSetting {
  Device device;
  int instances = 1;  // That will serve there.
  std::stop_token stop;
};

using StartedWorker = absl::StatusOr<std::shared_ptr<Worker>>;

// `library` is that of `package`, or of one of its variants.
StartedWorker StartProbeWorker(const ModelConfig& config, const Library& library,
                               const Package& package, Device device, std::stop_token stop);

Tolerance ToleranceOf(const ModelConfig& config, const Package& package, Device device);

// Probes the model in `worker`, and then compares each of its variants with it.
absl::StatusOr<ProbeVerdict> RunProbes(const ModelConfig& config, const Package& package,
                                       const Signature& inputs, const ProbeSetting& setting,
                                       const StartedWorker& worker, ProbeCost& cost);

}  // namespace aotiserve
