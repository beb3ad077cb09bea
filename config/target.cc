#include "config/target.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include <absl/strings/str_cat.h>

#include "config/text.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

constexpr std::streamsize kLargestManifest = 1 << 20;

Manifest Problem(const fs::path& path, std::string_view problem) {
  return {.problems = {absl::StrCat(path.string(), ": ", problem)}};
}

Manifest FromFile(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return Problem(file, std::generic_category().message(errno));
  std::string text(kLargestManifest + 1, '\0');
  stream.read(text.data(), kLargestManifest + 1);
  if (stream.gcount() > kLargestManifest) {
    return Problem(file, "a manifest may be 1 MiB at most; if this is a package, name it *.pt2");
  }
  text.resize(stream.gcount());
  return ParseManifest(text, file);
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
  std::vector<fs::path> packages;
  for (const fs::path& file : fs::directory_iterator(folder, error)) {
    const bool hidden = file.filename().string().starts_with('.');
    if (file.extension() == ".pt2" && !hidden) packages.push_back(file);
  }
  if (error) return Problem(folder, error.message());
  if (packages.empty()) return Problem(folder, "this folder has no manifest.yaml and no .pt2 file");
  std::ranges::sort(packages);
  return FromPackages(packages);
}

}  // namespace

Manifest ManifestFor(const fs::path& target) {
  std::error_code ignored;
  if (fs::is_directory(target, ignored)) return FromFolder(target);
  if (target.extension() == ".pt2" || target.extension() == ".so") return FromPackages({target});
  return FromFile(target);
}

}  // namespace aotiserve
