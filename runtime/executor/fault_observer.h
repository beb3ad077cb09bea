// What operators are told about a model's failures.
#pragma once

#include <string_view>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace aotiserve {

// Called from any thread. No call may come back into its caller.
class FaultObserver {
 public:
  virtual ~FaultObserver() = default;

  // A worker that had loaded its model is gone.
  virtual void OnCrash(std::string_view /*why*/) {}
  virtual void OnRestart(absl::Duration /*took*/) {}
  virtual void OnFailedRestart(const absl::Status& /*why*/) {}
  // An instance has started, but without something that it should have.
  virtual void OnWarning(std::string_view /*what*/) {}

  // Requests run again, after a run that they were in has failed.
  virtual void OnRetry() {}
  // A request has failed for good. `advice` says how to prevent that, or is empty.
  virtual void OnFailure(const absl::Status& /*why*/, std::string_view /*advice*/) {}
};

}  // namespace aotiserve
