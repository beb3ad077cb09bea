#include "runtime/executor/load.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "runtime/executor/torch_error.h"
#include "runtime/executor/variant_executor.h"

namespace aotiserve {
namespace {

// Global, since libraries of operators may count on torch's symbols being there.
absl::StatusOr<const Backend*> OpenBackend() {
  void* module = dlopen(BackendFile().c_str(), RTLD_LAZY | RTLD_GLOBAL);
  const void* backend = module != nullptr ? dlsym(module, "kAotiserveBackend") : nullptr;
  if (backend != nullptr) return static_cast<const Backend*>(backend);
  return absl::FailedPreconditionError(absl::StrCat(
      "torch cannot be loaded (", dlerror(), "); torch_backend.so belongs beside the program"));
}

absl::Status LoadOperators(const std::string& file) {
  // Never closed: operators stay registered with torch.
  if (dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot load an entry of op_libraries (", dlerror(),
                   "); check the path, and that it was built for torch ", TorchVersion()));
}

absl::StatusOr<LoadedLibrary> LoadWithVariants(const Backend& backend, ExecutorOptions options) {
  ASSIGN_OR_RETURN(LoadedLibrary loaded, backend.load_on_cpu(options));
  if (options.variants.empty()) return loaded;
  std::vector<VariantExecutor*> choosers;
  for (std::unique_ptr<Executor>& instance : loaded.instances) {
    auto chooser = std::make_unique<VariantExecutor>(std::move(instance));
    choosers.push_back(chooser.get());
    instance = std::move(chooser);
  }
  for (Variant& variant : options.variants) {
    variant.library.threads = options.library.threads;
    options.library = variant.library;
    ASSIGN_OR_RETURN(LoadedLibrary one, backend.load_on_cpu(options));
    for (size_t i = 0; i < choosers.size(); ++i) {
      choosers[i]->Add(variant.sizes, std::move(one.instances[i]));
    }
  }
  return loaded;
}

}  // namespace

absl::StatusOr<LoadedLibrary> LoadLibrary(const ExecutorOptions& options) try {
  const Library& library = options.library;
  RETURN_IF_ERROR(CheckCpu(library.built_for, Cpu::OfThisMachine()));
  static const absl::StatusOr<const Backend*> kBackend = OpenBackend();
  ASSIGN_OR_RETURN(const Backend* backend, kBackend);
  for (const std::string& file : library.op_libraries) RETURN_IF_ERROR(LoadOperators(file));
  if (options.device.kind == Device::Kind::kCpu) return LoadWithVariants(*backend, options);
  if (backend->load_on_cuda != nullptr) return backend->load_on_cuda(options);
  return absl::FailedPreconditionError(
      "it needs a CUDA GPU, and this aotiserve or its torch was built without CUDA; use builds for "
      "CUDA 12 or 13, or export the model on the CPU");
} catch (const std::exception& error) {
  return ExplainLoadError(error.what(), TorchVersion());
}

std::filesystem::path BackendFile() {
  if (const char* chosen = std::getenv("AOTISERVE_BACKEND")) return chosen;
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("torch_backend.so");
}

std::string TorchVersion() {
  const char* chosen = std::getenv("AOTISERVE_TORCH_VERSION");
  return chosen != nullptr ? chosen : AOTISERVE_TORCH;
}

}  // namespace aotiserve
