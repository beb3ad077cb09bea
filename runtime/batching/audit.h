// The audit runs a merged or padded request again alone, now and then, and compares the results.
// Probes see only made-up inputs, and this sees the real ones.
#pragma once

#include <optional>
#include <vector>

#include "runtime/base/mutex.h"
#include "runtime/batching/run_batch.h"
#include "runtime/tensor/compare.h"

namespace aotiserve {

// Thread-safe.
class Audit {
 public:
  struct Options {
    double share = 0;  // Of the time that the model runs.
    Tolerance tolerance;
    // For each output, from the probes. A reply of one number near 0 has no typical size of its
    // own.
    std::vector<double> typical_sizes;
  };

  // A request that owns its bytes, and the reply that it got.
  struct Sample {
    ValidInputs inputs;
    std::vector<Tensor> reply;
    std::vector<int64_t> run_dims;  // Of its batch.
    int64_t first_row = 0;          // In that batch.
  };

  // Requests merge by `signature`. What `context` refers to must outlive this.
  Audit(Signature signature, const RunContext& context, Options options);

  // Call this for every batch, before its callers are answered. Gives a sample to Check, if the
  // batch was merged or padded and the audit has time to spend.
  std::optional<Sample> Pick(const Batch& batch, const BatchOutcome& outcome);

  // False, after a log line, if the sample gives another result alone.
  bool Check(const Sample& sample, Executor& executor);

 private:
  bool IsNearTie(const Sample& sample, const std::vector<Tensor>& alone, Executor& executor) const;
  // How the results differ. Nothing if they do not.
  std::optional<std::string> Compare(const Sample& sample, const std::vector<Tensor>& alone) const;

  Signature signature_;  // Without CUDA graphs, whose sizes would pad a lone request.
  const RunContext context_;
  const Options options_;

  Mutex mutex_;
  absl::Duration credit_ ABSL_GUARDED_BY(mutex_);  // Batches earn it, and checks spend it.
  bool checking_ ABSL_GUARDED_BY(mutex_) = false;
  size_t picks_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace aotiserve
