#include "runtime/executor/threads.h"

#include <algorithm>
#include <cstdlib>

#include <absl/strings/numbers.h>
#include <absl/strings/string_view.h>

#include "runtime/base/resources.h"

namespace aotiserve {

int ThreadsOf(const ModelConfig& config) {
  if (config.package().threads > 0) return config.package().threads;
  int asked = 0;
  const bool is_set =
      absl::SimpleAtoi(absl::NullSafeStringView(std::getenv("OMP_NUM_THREADS")), &asked) &&
      asked > 0;
  return is_set ? std::min(asked, UsableCores()) : UsableCores();
}

int64_t MaxBatchTokens(const ModelConfig& config) {
  const BatchingConfig& batching = config.batching;
  const bool follows_threads = batching.max_batch_tokens == INT64_MAX &&
                               batching.max_batch_tokens_per_thread && config.As<PackageConfig>();
  return follows_threads ? *batching.max_batch_tokens_per_thread * ThreadsOf(config)
                         : batching.max_batch_tokens;
}

}  // namespace aotiserve
