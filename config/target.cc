#include "config/target.h"

#include <algorithm>
#include <system_error>

#include <absl/strings/str_cat.h>

#include "config/paste_damage.h"
#include "config/text.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

Manifest Problem(const fs::path& path, std::string_view problem) {
  return {.problems = {absl::StrCat(path.string(), ": ", problem)}};
}

bool IsPackage(const fs::path& file) {
  return file.extension() == ".pt2" || file.extension() == ".so";
}

Manifest FromFile(const fs::path& file) {
  const absl::StatusOr<std::string> text = ReadFile(file, /*most_mib=*/1);
  if (absl::IsOutOfRange(text.status())) {
    return Problem(file, "a manifest may be 1 MiB at most; if this is a package, name it *.pt2");
  }
  if (!text.ok()) return Problem(file, text.status().message());
  Manifest manifest = ParseManifest(*text, file);
  manifest.problems = BlamePasteDamage(*text, file, manifest.problems);
  return manifest;
}

Manifest FromPackages(const std::vector<fs::path>& packages) {
  Manifest manifest;
  for (const fs::path& package : packages) {
    if (IsPrintableName(package.stem().string())) {
      manifest.models.push_back({.name = package.stem(), .path = package});
    } else {
      manifest.problems.push_back(absl::StrCat(
          Quote(package.string()), ": a model's name must be printable UTF-8; rename the file"));
    }
  }
  return manifest;
}

Manifest FromFolder(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder / "manifest.yaml", error)) return FromFile(folder / "manifest.yaml");
  absl::StatusOr<std::vector<fs::path>> packages = ListFolder(folder);
  if (!packages.ok()) return Problem(folder, packages.status().message());
  std::erase_if(*packages, [](const fs::path& file) { return file.extension() != ".pt2"; });
  if (packages->empty()) {
    return Problem(
        folder,
        "this folder has no manifest.yaml and no .pt2 file, nor Triton's MODEL/1/model.pt2");
  }
  return FromPackages(*packages);
}

}  // namespace

Manifest ManifestFor(const fs::path& target) {
  std::error_code ignored;
  if (fs::is_directory(target, ignored)) return FromFolder(target);
  return IsPackage(target) ? FromPackages({target}) : FromFile(target);
}

std::optional<fs::path> LonePackage(const fs::path& target) {
  std::error_code ignored;
  const bool bare = fs::is_directory(target, ignored)
                        ? !fs::exists(target / "manifest.yaml", ignored)
                        : IsPackage(target);
  const Manifest manifest = bare ? ManifestFor(target) : Manifest();
  if (manifest.models.size() != 1) return std::nullopt;
  return manifest.models[0].path;
}

absl::StatusOr<std::vector<fs::path>> ListFolder(const fs::path& folder) try {
  std::vector<fs::path> entries;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    if (!entry.filename().string().starts_with('.')) entries.push_back(entry);
  }
  std::ranges::sort(entries);
  return entries;
} catch (const fs::filesystem_error& error) {
  return absl::NotFoundError(error.code().message());
}

}  // namespace aotiserve
