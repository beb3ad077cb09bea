// The files that an executor loads, and how it runs them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/manifest.h"
#include "runtime/package/platform.h"

namespace aotiserve {

// A view of a raw storage, for a weight that is kept outside the library.
struct StoredWeight {
  std::string name;  // As in the module: "encoder.weight".
  std::string file;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  bool on_cpu = false;  // It stays there when the model is on a GPU.
};

struct Library {
  std::string file;
  BuiltFor built_for;
  std::string kernel_folder;  // Empty if the library knows where its GPU kernels are.
  std::string weights_blob;   // Empty if there is none.
  std::vector<StoredWeight> weights;
  std::vector<size_t> cpu_inputs;  // Those that stay there when the model is on a GPU.
  int fixed_gpu = -1;              // As in WrapperFacts.
  bool has_own_graphs = false;
  std::vector<std::string> op_libraries;  // Loaded first.
  int threads = 0;                        // On the CPU. 0 for one on each usable core.
  Tf32 tf32 = Tf32::kDefault;
};

// For each input, the sizes that each of its axes may have.
using InputSizes = std::vector<std::vector<Interval>>;

// The same model, compiled again for a few of its sizes.
struct Variant {
  Library library;
  InputSizes sizes;
};

}  // namespace aotiserve
