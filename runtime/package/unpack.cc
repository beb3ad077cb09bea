#include "runtime/package/unpack.h"

#include <elf.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <set>

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <re2/re2.h>

#include "config/text.h"
#include "runtime/package/archive.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

// Torch puts everything under one top folder, named after the file as it was first saved.
const LazyRE2 kModelFile = {R"((?:[^/]+/)?data/aotinductor/([^/]+)/([^/].*))"};
const LazyRE2 kSharedFile = {R"((?:[^/]+/)?(models|data/weights|data/constants)/([^/]+))"};

absl::Status NotAPackage(std::string_view what) {
  return Invalid("this is ", what, ", not an AOTInductor package; make one with ",
                 "torch._inductor.aoti_compile_and_package(torch.export.export(model, args))");
}

bool Has(const Archive& archive, const RE2& pattern) {
  return std::ranges::any_of(archive.files(), [&](const Archive::Entry& entry) {
    return RE2::PartialMatch(entry.name, pattern);
  });
}

std::string_view DescribeOther(const Archive& archive) {
  if (Has(archive, R"((/models/[^/]+|serialized_exported_program)\.json$)")) {
    return "an uncompiled program from torch.export.save";
  }
  if (Has(archive, R"(/constants\.pkl$)")) return "a TorchScript file";
  if (Has(archive, R"(/data\.pkl$)")) return "a checkpoint from torch.save";
  return "a zip file with no compiled model in it";
}

std::set<std::string> ListModels(const Archive& archive) {
  std::set<std::string> found;
  for (const Archive::Entry& entry : archive.files()) {
    if (std::string name; RE2::FullMatch(entry.name, *kModelFile, &name)) found.insert(name);
  }
  return found;
}

absl::StatusOr<std::string> PickModel(const std::set<std::string>& found, std::string_view wanted) {
  if (wanted.empty() && found.size() == 1) return *found.begin();
  const std::vector<std::string> names(found.begin(), found.end());
  if (wanted.empty()) {
    return Invalid("it holds ", names.size(),
                   " models; add `model:` to its manifest entry (--model to ", "inspect it) and ",
                   Choices(names));
  }
  if (found.contains(std::string(wanted))) return std::string(wanted);
  return Invalid("it holds no model ", Quote(wanted), "; ", Suggest(wanted, names));
}

absl::Status CheckFormatVersion(const Archive& archive) {
  for (const Archive::Entry& entry : archive.files()) {
    if (fs::path(entry.name).filename() != "archive_version") continue;
    ASSIGN_OR_RETURN(const std::string version, archive.Read(entry));
    if (version == "0") continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "a newer torch wrote it (archive version ", Quote(version), "); export it with the ",
        "torch that `aotiserve --version` names, or upgrade aotiserve"));
  }
  return absl::OkStatus();
}

// Where `name` belongs under the model's folder. Empty if this model does not need it.
fs::path Destination(const std::string& name, const std::string& model, bool needs_weights) {
  std::string folder;
  std::string file;
  if (RE2::FullMatch(name, *kModelFile, &folder, &file)) return folder == model ? file : "";
  if (!RE2::FullMatch(name, *kSharedFile, &folder, &file)) return {};
  if (folder == "models") return file == model + ".json" ? kExportedProgramFile : "";
  if (folder == "data/weights") return needs_weights ? fs::path(kWeightsFolder) / file : "";
  return file.starts_with("custom_obj") ? file : "";  // TensorRT engines, for one.
}

fs::path DestinationOfVariant(const std::string& name) {
  std::string folder;
  std::string file;
  return RE2::FullMatch(name, *kModelFile, &folder, &file) ? fs::path(folder) / file : "";
}

absl::Status UnpackArchive(const fs::path& file, std::string_view wanted, const fs::path& folder) {
  ASSIGN_OR_RETURN(const Archive archive, Archive::Open(file));
  RETURN_IF_ERROR(CheckFormatVersion(archive));
  std::set<std::string> models = ListModels(archive);
  if (models.empty()) return NotAPackage(DescribeOther(archive));
  const bool has_variants =
      std::ranges::count_if(models, std::not_fn(IsVariantName)) == 1 && !IsVariantName(wanted);
  if (has_variants) std::erase_if(models, IsVariantName);
  ASSIGN_OR_RETURN(const std::string model, PickModel(models, wanted));
  const bool needs_weights = Has(
      archive, absl::StrCat("aotinductor/", RE2::QuoteMeta(model), R"(/weights_config\.json$)"));
  for (const Archive::Entry& entry : archive.files()) {
    fs::path to = Destination(entry.name, model, needs_weights);
    if (to.empty() && has_variants) to = DestinationOfVariant(entry.name);
    RETURN_IF_ERROR(to.empty() ? archive.Verify(entry) : archive.Extract(entry, folder / to));
  }
  return absl::OkStatus();
}

// aot_compile leaves HASH.wrapper.so beside its source, metadata and kernels. Take those that are
// still there.
absl::Status CopyLibrary(const fs::path& file, const fs::path& folder) try {
  fs::copy_file(file, folder / file.filename().replace_extension(".so"));
  const std::string stem = file.stem();
  if (!stem.ends_with(".wrapper")) return absl::OkStatus();
  for (const fs::directory_entry& sibling :
       fs::directory_iterator(fs::absolute(file).parent_path())) {
    const fs::path name = sibling.path().filename();
    if (sibling.is_regular_file() &&
        (name.string().starts_with(stem) || name.extension() == ".cubin")) {
      fs::copy_file(sibling, folder / name, fs::copy_options::skip_existing);
    }
  }
  return absl::OkStatus();
} catch (const fs::filesystem_error& error) {
  return absl::FailedPreconditionError(error.what());
}

absl::Status UnpackAny(const fs::path& file, std::string_view model, const fs::path& folder) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error) {
    const bool pasted = absl::StrContains(file.native(), "\u00a0");
    return absl::NotFoundError(absl::StrCat(error.message(), "; check the path",
                                            pasted ? ", which has a no-break space in it" : ""));
  }
  if (!fs::is_regular_file(status)) {
    return absl::InvalidArgumentError("this is not a file; point at the .pt2 itself");
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return absl::ErrnoToStatus(errno, "cannot read it; check its owner and mode");
  std::string head(32, '\0');
  stream.read(head.data(), std::ssize(head));

  if (stream.gcount() == 0) {
    return absl::DataLossError("the file is empty; copy or download it again");
  }
  if (head.starts_with("version https://git-lfs")) {
    return absl::DataLossError("this is a Git LFS pointer, not the package; run `git lfs pull`");
  }
  if (head.starts_with("PK")) return UnpackArchive(file, model, folder);
  if (!head.starts_with("\177ELF")) return NotAPackage("neither a zip file nor a library");
  if (!model.empty()) {
    return absl::InvalidArgumentError("a library holds one model; remove `model:`");
  }
  return CopyLibrary(file, folder);
}

// Inductor links the weights in a way that makes a library ask for an executable stack. It needs
// none, and glibc 2.41 and later refuse to load one that asks.
void DropExecutableStack(const fs::path& library) {
  std::error_code ignored;
  fs::permissions(library, fs::perms::owner_write, fs::perm_options::add, ignored);
  std::fstream file(library, std::ios::in | std::ios::out | std::ios::binary);
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char*>(&header), sizeof(header));
  for (size_t i = 0; file && i < header.e_phnum; ++i) {
    const auto at = static_cast<std::streamoff>(header.e_phoff + i * sizeof(Elf64_Phdr));
    Elf64_Phdr segment{};
    file.seekg(at).read(reinterpret_cast<char*>(&segment), sizeof(segment));
    if (segment.p_type != PT_GNU_STACK) continue;
    segment.p_flags &= ~PF_X;
    file.seekp(at).write(reinterpret_cast<const char*>(&segment), sizeof(segment));
  }
}

}  // namespace

bool IsVariantName(std::string_view name) {
  static const LazyRE2 kName = {R"(aotiserve-variant-\d+)"};
  return RE2::FullMatch(name, *kName);
}

absl::Status Unpack(const fs::path& file, std::string_view model, const fs::path& folder) {
  RETURN_IF_ERROR(UnpackAny(file, model, folder));
  std::error_code ignored;
  for (const fs::path& unpacked : fs::recursive_directory_iterator(folder, ignored)) {
    if (unpacked.extension() == ".so") DropExecutableStack(unpacked);
  }
  return absl::OkStatus();
}

}  // namespace aotiserve
