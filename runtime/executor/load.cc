#include "runtime/executor/load.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <filesystem>
#include <span>

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "runtime/executor/torch_error.h"
#include "runtime/executor/variant_executor.h"

namespace aotiserve {
namespace {

// Global, since libraries of operators may count on torch's symbols being there.
absl::StatusOr<const Backend*> OpenBackend(bool only_for_cpu) {
  std::filesystem::path file = BackendFile();
  if (only_for_cpu) {
    file.replace_filename(absl::StrReplaceAll(
        file.filename().string(), {{"torch_backend", "torch_cpu_backend"}, {"-cuda", "-cpu"}}));
  }
  void* module = dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  const void* backend = module != nullptr ? dlsym(module, "kAotiserveBackend") : nullptr;
  if (backend != nullptr) return static_cast<const Backend*>(backend);
  return absl::FailedPreconditionError(absl::StrCat("torch cannot be loaded (", dlerror(), "); ",
                                                    file.filename().string(),
                                                    " belongs beside the program"));
}

absl::Status LoadOperators(const std::string& file) {
  // Never closed: operators stay registered with torch.
  if (dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot load an entry of op_libraries (", dlerror(),
                   "); check the path, and that it was built for torch ", TorchVersion()));
}

// Torch copies a library's weights as it loads, and they would stay resident twice. A page that is
// read again simply comes back.
void UnmapWeights(std::string file) {
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* name) {
    if (*static_cast<std::string*>(name) != library->dlpi_name) return 0;
    const uintptr_t page = getpagesize();
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const uintptr_t start = (library->dlpi_addr + segment.p_vaddr + page - 1) / page * page;
      const uintptr_t end = (library->dlpi_addr + segment.p_vaddr + segment.p_filesz) / page * page;
      if (segment.p_type != PT_LOAD || segment.p_flags != PF_R || start >= end) continue;
      madvise(std::bit_cast<void*>(start), end - start, MADV_DONTNEED);
    }
    return 1;
  };
  dl_iterate_phdr(visit, &file);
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

absl::StatusOr<LoadedLibrary> Load(const ExecutorOptions& options, bool only_for_cpu) try {
  const Library& library = options.library;
  RETURN_IF_ERROR(CheckCpu(library.built_for, Cpu::OfThisMachine()));
  static const absl::StatusOr<const Backend*> kBackend = OpenBackend(only_for_cpu);
  ASSIGN_OR_RETURN(const Backend* backend, kBackend);
  for (const std::string& file : library.op_libraries) RETURN_IF_ERROR(LoadOperators(file));
  const absl::Cleanup unmap = [&] {
    UnmapWeights(library.file);
    for (const Variant& variant : options.variants) UnmapWeights(variant.library.file);
  };
  if (options.device.kind == Device::Kind::kCpu) return LoadWithVariants(*backend, options);
  if (backend->load_on_cuda != nullptr) return backend->load_on_cuda(options);
  return absl::FailedPreconditionError(
      "it needs a CUDA GPU, and this aotiserve or its torch was built without CUDA; use builds for "
      "CUDA 12 or 13, or export the model on the CPU");
} catch (const std::exception& error) {
  return ExplainLoadError(error.what(), TorchVersion());
}

}  // namespace

absl::StatusOr<LoadedLibrary> LoadLibrary(const ExecutorOptions& options) {
  return Load(options, /*only_for_cpu=*/false);
}

absl::StatusOr<LoadedLibrary> LoadOnlyLibrary(const ExecutorOptions& options) {
  // A library of operators may need CUDA's, whatever the package does.
  return Load(options,
              options.device.kind == Device::Kind::kCpu && options.library.op_libraries.empty());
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
