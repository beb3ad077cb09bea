// One loaded model: its plan, its instances and their batcher.
#pragma once

#include <memory>
#include <stop_token>

#include <absl/status/statusor.h>

#include "runtime/batching/batcher.h"
#include "runtime/model/plan.h"

namespace aotiserve {

// Thread-safe. Its threads end with it, which lets the system unmap its library.
class Model {
 public:
  // Reads, probes, loads and warms up. Errors name the file. `observer` must outlive the model.
  static absl::StatusOr<std::unique_ptr<Model>> Load(const ModelConfig& config,
                                                     BatchObserver& observer,
                                                     std::stop_token stop = {});

  const Plan& plan() const { return plan_; }
  const Signature& signature() const { return plan_.signature; }
  Batcher& batcher() { return batcher_; }

 private:
  Model(Plan plan, std::vector<std::unique_ptr<Executor>> executors, BatchObserver& observer);

  const Plan plan_;
  Batcher batcher_;
};

}  // namespace aotiserve
