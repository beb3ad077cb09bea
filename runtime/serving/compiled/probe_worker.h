// Runs a package's probes, as a rule in worker processes, which they may crash.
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

// A library that is loaded for its probes.
struct ProbeHost {
  std::unique_ptr<Executor> executor;
  std::string in_spec;
  std::string out_spec;
  std::function<absl::StatusOr<std::string>()> digest_weights;
  std::function<bool()> was_disturbed;  // If so, another try may find something else.
};

// `library` is that of `package`, or of one of its variants.
absl::StatusOr<ProbeHost> StartProbeWorker(const ModelConfig& config, const Library& library,
                                           const Package& package, Device device,
                                           std::stop_token stop);

// In this process, for a GPU that admits no other.
absl::StatusOr<ProbeHost> LoadForProbes(const Library& library, Device device);

Tolerance ToleranceOf(const ModelConfig& config, const Package& package, Device device);

// Probes the model in `host`, and then compares each of its variants with it.
absl::StatusOr<ProbeVerdict> RunProbes(const ModelConfig& config, const Package& package,
                                       const Signature& inputs, const ProbeSetting& setting,
                                       const ProbeHost& host, ProbeCost& cost);

}  // namespace aotiserve
