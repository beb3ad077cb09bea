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
  if (!batching.max_batch_tokens_per_thread) return batching.max_batch_tokens;
  return std::min(batching.max_batch_tokens,
                  *batching.max_batch_tokens_per_thread * ThreadsOf(config));
}

}  // namespace aotiserve
