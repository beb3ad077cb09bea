// Finds what a package's source reduces along a dynamic size. When unsure, it says that it does.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>

namespace aotiserve {

struct Reductions {
  // An operator that picks values by their size, such as "topk" or "amax", or nothing. A pad can
  // win there for some values and lose for most. The maximum inside a softmax does not count.
  std::string selection;
  bool sums = false;  // On a CPU, the choice of a sum's kernel narrows bounds.
};

// Takes the wrapper's run_impl a line at a time, for its library calls and GPU kernels.
class ReductionReader {
 public:
  void ReadWrapperLine(std::string_view line, Reductions& found);

 private:
  // For each list of sizes and each buffer, which axes are static.
  absl::flat_hash_map<std::string, std::vector<bool>> static_axes_;
};

// From the source of the CPU kernels, and the JSON list of the operators that torch dispatches.
void ReadKernelReductions(std::string_view kernels, std::string_view proxied, Reductions& found);

}  // namespace aotiserve
