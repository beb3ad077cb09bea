// Counts one model's failures, and logs them at a rate that no client can raise.
#pragma once

#include <string>

#include "runtime/telemetry/log.h"
#include "runtime/telemetry/metrics.h"

namespace aotiserve {

// Thread-safe.
class FaultLog {
 public:
  // `metrics` must outlive this.
  FaultLog(std::string model, bool stateful, ModelMetrics& metrics)
      : model_(std::move(model)), stateful_(stateful), metrics_(metrics) {}

  // A worker process has loaded its model, and that process has ended for any reason.
  void OnWorkerStart(int pid) { metrics_.AddWorker(pid); }
  void OnWorkerEnd(int pid) { metrics_.RemoveWorker(pid); }
  // A worker process that had loaded its model is gone.
  void OnCrash(std::string_view why);
  void OnRestart(absl::Duration took);
  void OnFailedRestart(std::string_view why);
  // An instance has started without something that it should have, such as its CUDA graphs.
  void OnWarning(std::string_view what) { Log("warning", what); }
  // A Python step or an export has written to its stdout or stderr.
  void OnPrinted(std::string_view text) const;
  // A Python step has cut this many texts short.
  void OnTruncated(int64_t texts) { metrics_.OnTruncated(texts); }
  // The audit has found that a reply was not what its request gives alone.
  void OnWrongReply(std::string_view difference);
  // A request has failed for good. `advice` says how to prevent that, or is empty.
  void OnFailure(std::string_view why, std::string_view advice, TraceContext trace = {});

 private:
  // Each topic has a throttle of its own, so that a flood of one hides no other.
  void Log(std::string_view topic, std::string_view text,
           absl::LogSeverity level = absl::LogSeverity::kWarning) const;

  const std::string model_;
  const bool stateful_;
  ModelMetrics& metrics_;
};

}  // namespace aotiserve
