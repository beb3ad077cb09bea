#include "runtime/executor/load.h"

#include <dlfcn.h>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <torch/version.h>

#include "runtime/executor/backend.h"
#include "runtime/executor/torch_error.h"

namespace aotiserve {
namespace {

absl::Status LoadOperators(const std::string& file) {
  // Never closed: operators stay registered with torch.
  if (dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot load an entry of op_libraries (", dlerror(),
                   "); check the path, and that it was built for torch ", TorchVersion()));
}

}  // namespace

absl::StatusOr<LoadedLibrary> LoadLibrary(const Library& library, Device device,
                                          int instances) try {
  RETURN_IF_ERROR(CheckCpu(library.built_for, Cpu::OfThisMachine()));
  for (const std::string& file : library.op_libraries) RETURN_IF_ERROR(LoadOperators(file));
  if (device.kind == Device::Kind::kCpu) return LoadOnCpu(library, instances);
#ifdef AOTISERVE_CUDA
  return LoadOnCuda(library, device.index, instances);
#else
  return absl::FailedPreconditionError(
      "it needs a CUDA GPU, and this aotiserve was built without CUDA; use a CUDA "
      "build, or export the model on the CPU");
#endif
} catch (const std::exception& error) {
  return ExplainLoadError(error.what(), TorchVersion());
}

std::string TorchVersion() { return TORCH_VERSION; }

}  // namespace aotiserve
