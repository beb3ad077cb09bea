// Counts one model's failures, and logs them at a rate that no client can raise.
#pragma once

#include <array>
#include <string>

#include "runtime/executor/fault_observer.h"
#include "runtime/executor/mutex.h"
#include "runtime/model/metrics.h"
#include "runtime/model/throttle.h"

namespace aotiserve {

// Thread-safe.
class Incidents final : public FaultObserver {
 public:
  // `metrics` must outlive this.
  Incidents(std::string model, bool stateful, ModelMetrics& metrics)
      : model_(std::move(model)), stateful_(stateful), metrics_(metrics) {}

  void OnCrash(std::string_view why) override;
  void OnRestart(absl::Duration took) override;
  void OnFailedRestart(const absl::Status& why) override;
  void OnWarning(std::string_view what) override { Log(kWarning, what); }
  void OnRetry() override { metrics_.OnRetry(); }
  void OnFailure(const absl::Status& why, std::string_view advice) override;

 private:
  // Each has a throttle of its own, so that a flood of one hides no other.
  enum Topic : uint8_t { kCrash, kRestart, kFailedRestart, kWarning, kFailure, kTopics };
  void Log(Topic topic, std::string_view text);

  const std::string model_;
  const bool stateful_;
  ModelMetrics& metrics_;
  Mutex mutex_;
  std::array<Throttle, kTopics> throttles_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace aotiserve
