// The runs that an instance makes before it serves, so that no request pays for a first time:
// loading a kernel, allocating memory or capturing a CUDA graph.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executor/staging.h"

namespace aotiserve {

inline constexpr int kMostGraphs = 256;  // Of one instance.

// How the log starts to say that something was left out.
inline constexpr std::string_view kNotWarm = "it is not fully warmed up, since ";
inline constexpr std::string_view kNoGraphs = "it runs without CUDA graphs, since ";

// Small inputs for one run, on which the model is known to work.
struct WarmUpInput {
  Layout layout;
  std::string bytes;

  // Repeats or cuts each tensor to the shape that it has in `size`, and writes it to `memory`.
  std::vector<StagedInput> StageAs(const Layout& size, std::span<std::byte> memory) const;
};

// An empty plan runs nothing. The CPU uses only `inputs`.
struct WarmUpPlan {
  std::vector<WarmUpInput> inputs;  // Different values may take different branches.
  std::vector<Layout> sizes;        // The first input is run at each. The largest comes first.
  std::vector<Layout> graphs;     // Each is captured on the first input, and checked on the second.
  bool restores_weights = false;  // The model writes to its buffers, so undo each run.
  DType noise = DType::kFloat64;  // Two runs may differ by this dtype's rounding.

  // The staging memory that the largest run takes.
  size_t MostBytes() const;
};

struct WarmUpReport {
  // The runs' peak of GPU memory, as a share of what was free once the model had loaded.
  double memory_share = 0;
  // What could not be done, and why. The instance can serve all the same.
  std::string warning;
};

}  // namespace aotiserve
