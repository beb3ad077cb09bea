// What a worker process loads in the unit tests, in place of torch.
#pragma once

#include <unistd.h>

#include <csignal>
#include <fstream>

#include "runtime/executor/load.h"
#include "runtime/executor/torch_error.h"
#include "tests/unit/fake_executor.h"

namespace aotiserve {

// The model returns its input, unless the first element is one of these.
inline constexpr double kThrow = -1, kAbort = -2, kGetKilled = -3, kHang = -4, kLoseGpu = -5,
                        kGetStopped = -6;

inline FailureOr<Tensor> Misbehave(const Tensor& x, const std::string& library) {
  if (x.At(0) == kThrow) return ExplainRunError("index out of bounds: 0 <= tmp4 < 100L");
  if (x.At(0) == kAbort) std::abort();
  if (x.At(0) == kGetKilled) raise(SIGKILL);
  if (x.At(0) == kGetStopped) raise(SIGSTOP);
  if (x.At(0) == kHang) {
    std::ofstream(library + ".hangs").close();  // A test may wait for this at a FIFO.
    pause();
  }
  if (x.At(0) == kLoseGpu) return Failure{Failure::Kind::kDeviceLost, "the GPU fell off"};
  return x;
}

// The library loads for as long as its file exists.
inline absl::StatusOr<LoadedLibrary> LoadFakeLibrary(const ExecutorOptions& options) {
  if (access(options.library.file.c_str(), F_OK) != 0) return absl::NotFoundError("it is gone");
  LoadedLibrary loaded = {.in_spec = "in", .out_spec = "out"};
  for (int i = 0; i < options.instances; ++i) {
    loaded.instances.push_back(std::make_unique<FakeExecutor>(
        [file = options.library.file](const Tensor& x) { return Misbehave(x, file); }));
  }
  return loaded;
}

}  // namespace aotiserve
