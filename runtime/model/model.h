// One loaded model: its plan, its instances and their batcher.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include <absl/status/statusor.h>

#include "runtime/batching/batcher.h"
#include "runtime/model/incidents.h"
#include "runtime/model/metrics.h"
#include "runtime/model/plan.h"

namespace aotiserve {

// Thread-safe. Its threads end with it, which lets the system unmap its library.
class Model {
 public:
  // Reads, probes, loads and warms up. Errors name the file. `metrics` must outlive the model.
  static absl::StatusOr<std::unique_ptr<Model>> Load(const ModelConfig& config,
                                                     const Limits& limits, ModelMetrics& metrics,
                                                     Dispatch dispatch, std::stop_token stop = {});

  const Plan& plan() const { return plan_; }
  const Signature& signature() const { return plan_.signature; }
  // 0 if each request runs alone.
  int64_t max_batch_size() const { return signature().RowsDim() ? plan_.limits.max_batch_size : 0; }
  Batcher& batcher() { return *batcher_; }

 private:
  Model(Plan plan, const std::string& name, ModelMetrics& metrics);

  const Plan plan_;
  Incidents incidents_;
  std::optional<Batcher> batcher_;
};

}  // namespace aotiserve
