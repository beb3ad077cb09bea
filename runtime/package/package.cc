#include "runtime/package/package.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <nlohmann/json.hpp>

#include "config/text.h"
#include "runtime/package/archive.h"
#include "runtime/package/unpack.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// The file of `folder` whose name ends with `suffix`. Empty if there is none.
fs::path Find(const fs::path& folder, std::string_view suffix) {
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.filename().string().ends_with(suffix)) return file;
  }
  return {};
}

// Empty if there is no such file.
absl::StatusOr<std::string> ReadText(const fs::path& file) {
  if (!fs::exists(file)) return "";
  if (fs::file_size(file) > Archive::kMostBytesInMemory) {
    return Invalid(Quote(file.filename().string()), " is over the limit of ",
                   Archive::kMostBytesInMemory >> 30, " GiB");
  }
  return (std::ostringstream() << std::ifstream(file, std::ios::binary).rdbuf()).str();
}

absl::Status MissingWeights(std::string_view which) {
  return Invalid("it does not hold ", which,
                 "; export it with aot_inductor.package_constants_in_so=True, ",
                 "or with aot_inductor.package_constants_on_disk_format=\"binary_blob\"");
}

// Each weight file is a torch.save of one tensor. We take its storage and leave its pickle unread.
absl::StatusOr<fs::path> ExtractStorage(const fs::path& saved) {
  fs::path storage = saved.string() + ".storage";
  if (fs::exists(storage)) return storage;  // Tied weights share one.
  if (!fs::exists(saved)) return MissingWeights(Quote(saved.filename().string()));
  ASSIGN_OR_RETURN(const Archive archive, Archive::Open(saved));
  const auto data = std::ranges::find_if(
      archive.files(), [](const Archive::Entry& entry) { return entry.name.ends_with("/data/0"); });
  if (data == archive.files().end()) return MissingWeights(Quote(saved.filename().string()));
  RETURN_IF_ERROR(archive.Extract(*data, storage));
  fs::remove(saved);
  return storage;
}

absl::Status FindWeights(const fs::path& folder, Package& package) {
  Library& library = package.library;
  library.weights_blob = Find(folder, "_weights.blob");
  ASSIGN_OR_RETURN(const std::string text, ReadText(folder / "weights_config.json"));
  const json views = text.empty() ? json::object() : json::parse(text);
  for (const auto& [name, view] : views.items()) {  // [file, shape, strides, offset]
    const fs::path file = fs::path(view.at(0).get<std::string>()).filename();
    ASSIGN_OR_RETURN(const fs::path storage, ExtractStorage(folder / kWeightsFolder / file));
    const bool on_cpu = package.wrapper && package.wrapper->cpu_constants.contains(name);
    library.weights.push_back({name, storage, view.at(1), view.at(2), view.at(3), on_cpu});
  }
  const bool has_weights = !library.weights_blob.empty() || !library.weights.empty();
  if (package.wrapper && package.wrapper->needs_weights && !has_weights) {
    return MissingWeights("its weights");
  }
  return absl::OkStatus();
}

absl::Status ReadMetadata(const fs::path& folder, Package& package) {
  ASSIGN_OR_RETURN(const std::string program, ReadText(folder / kExportedProgramFile));
  if (!program.empty()) {
    ASSIGN_OR_RETURN(package.declarations.emplace_back(), ReadExportedProgram(program));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadText(Find(folder, "wrapper_metadata.json")));
  const json metadata = text.empty() ? json::object() : json::parse(text);
  if (metadata.contains("aotiserve")) {
    ASSIGN_OR_RETURN(package.declarations.emplace_back(),
                     ReadHelperMetadata(metadata["aotiserve"].get<std::string>()));
  }
  BuiltFor& built_for = package.library.built_for;
  built_for.device = metadata.value("AOTI_DEVICE_KEY", "");
  built_for.machine = metadata.value("AOTI_MACHINE", "");
  built_for.cpu_isa = metadata.value("AOTI_CPU_ISA", "");
  return absl::OkStatus();
}

// Kernels are fatbin files, or else cubin files, or else they are embedded in the library.
void FindGpuKernels(const fs::path& folder, Library& library) {
  std::set<GpuTargets>& code = library.built_for.gpu_code;
  const std::string_view extension = Find(folder, ".fatbin").empty() ? ".cubin" : ".fatbin";
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() != extension) continue;
    library.kernel_folder = folder;
    code.merge(ReadGpuCode(file));
  }
  if (code.empty() && library.built_for.device == "cuda") code = ReadGpuCode(library.file);
}

absl::Status ReadModel(const fs::path& folder, Package& package) {
  package.library.file = Find(folder, ".wrapper.so");
  if (package.library.file.empty()) package.library.file = Find(folder, ".so");
  if (package.library.file.empty()) {
    return absl::InvalidArgumentError(
        "it holds sources but no compiled library; export it without "
        "aot_inductor.package_cpp_only");
  }
  ASSIGN_OR_RETURN(const std::string source, ReadText(Find(folder, ".wrapper.cpp")));
  ASSIGN_OR_RETURN(const std::string proxied, ReadText(Find(folder, ".wrapper.json")));
  ASSIGN_OR_RETURN(const std::string kernels, ReadText(Find(folder, ".kernel.cpp")));
  package.wrapper = ReadWrapperSource(source);
  package.stays_with_threads = absl::StrContains(source, "thread_local std::");
  if (package.wrapper) {
    ReadSideFiles(kernels, proxied, *package.wrapper);
    for (size_t i = 0; i < package.wrapper->inputs.size(); ++i) {
      if (package.wrapper->inputs[i].on_cpu) package.library.cpu_inputs.push_back(i);
    }
    package.library.fixed_gpu = package.wrapper->fixed_gpu;
    package.library.has_own_graphs = package.wrapper->has_own_graphs;
    package.library.built_for.multiplies_bfloat16 = package.wrapper->multiplies_bfloat16;
  }
  RETURN_IF_ERROR(ReadMetadata(folder, package));
  RETURN_IF_ERROR(FindWeights(folder, package));
  FindGpuKernels(folder, package.library);
  ASSIGN_OR_RETURN(package.known_answers, ReadKnownAnswers(folder));
  return absl::OkStatus();
}

}  // namespace

std::string_view Package::Source(std::string_view suffix) const {
  for (const auto& [file, bytes] : folder->files()) {
    if (file.parent_path() == folder->path() && file.native().ends_with(suffix)) return bytes;
  }
  return {};
}

absl::StatusOr<Package> OpenPackage(const fs::path& file, std::string_view model) try {
  Package package;
  ASSIGN_OR_RETURN(package.folder, ScratchFolder::Create());
  const fs::path& folder = package.folder->path();
  RETURN_IF_ERROR(Unpack(file, model, folder));
  RETURN_IF_ERROR(ReadModel(folder, package));
  const std::set<fs::path> children(fs::directory_iterator(folder), {});
  for (const fs::path& child : children) {
    if (!IsVariantName(child.filename().string())) continue;
    RETURN_IF_ERROR(
        WithContext(child.filename().string(), ReadModel(child, package.variants.emplace_back())));
  }
  RETURN_IF_ERROR(package.folder->Remember());
  return package;
} catch (const json::exception& error) {
  return Invalid("its metadata cannot be read (", error.what(), "); export the model again");
} catch (const fs::filesystem_error& error) {
  return absl::InternalError(error.what());
}

}  // namespace aotiserve
