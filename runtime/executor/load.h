// Loads a compiled model into this process. This header hides torch from its users.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "config/manifest.h"
#include "runtime/executor/executor.h"
#include "runtime/package/library.h"

namespace aotiserve {

// What to load, and on which device.
struct ExecutorOptions {
  Library library;
  Device device;
  int instances = 1;
  int64_t max_output_size = INT64_MAX;  // Of a run.
  bool probing = false;                 // A GPU's memory gets a new ProbeFiller before each run.
  std::vector<Variant> variants;        // On the CPU. A run takes the first that fits.
};

struct LoadedLibrary {
  std::vector<std::unique_ptr<Executor>> instances;  // They share one copy of the weights.
  std::string in_spec;
  std::string out_spec;
  // Changes when a run writes to a weight or a buffer. Call it between runs.
  std::function<FailureOr<uint32_t>()> digest_weights;
};

// Fails with the cause and the cure if the library cannot run on that device of this machine.
absl::StatusOr<LoadedLibrary> LoadLibrary(const ExecutorOptions& options);
// The same, in a process that will load no other. On the CPU that spares it CUDA's libraries.
absl::StatusOr<LoadedLibrary> LoadOnlyLibrary(const ExecutorOptions& options);

// What torch_backend.so exports, as `kAotiserveBackend`. Only that module links torch, whose
// libraries take hundreds of megabytes, and a process opens it when it first loads a model.
struct Backend {
  decltype(&LoadLibrary) load_on_cpu = nullptr;   // Both may throw what torch throws.
  decltype(&LoadLibrary) load_on_cuda = nullptr;  // Null in a build without CUDA.
};

// A launcher that has found the user's torch names the module for it in AOTISERVE_BACKEND, and its
// release in AOTISERVE_TORCH_VERSION. Otherwise they are the module beside the program, and the
// release that it was built against: "2.16.0".
std::filesystem::path BackendFile();
std::string TorchVersion();

}  // namespace aotiserve
