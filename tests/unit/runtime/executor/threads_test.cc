#include "runtime/executor/threads.h"

#include <gtest/gtest.h>

namespace aotiserve {
namespace {

ModelConfig EntryWith(const std::string& keys) {
  return ParseManifest("models: [{name: m, " + keys + "}]", "manifest.yaml").models.at(0);
}

TEST(MaxBatchTokens, GrowsWithThreadsUnlessItIsSetOutright) {
  const std::string entry = "path: m.pt2, threads: 3, batching: {max_batch_tokens_per_thread: 10";
  EXPECT_EQ(MaxBatchTokens(EntryWith(entry + "}")), 30);
  EXPECT_EQ(MaxBatchTokens(EntryWith(entry + ", max_batch_tokens: 99}")), 99);
  EXPECT_EQ(MaxBatchTokens(EntryWith("path: m.pt2")), INT64_MAX);
}

// An export's steps get the `batching` of its entry too.
TEST(MaxBatchTokens, DoesNotApplyToAPythonStep) {
  ModelConfig step = {.kind = PythonConfig()};
  step.batching.max_batch_tokens_per_thread = 10;
  EXPECT_EQ(MaxBatchTokens(step), INT64_MAX);
}

}  // namespace
}  // namespace aotiserve
