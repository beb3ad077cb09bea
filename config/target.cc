#include "config/target.h"

#include <algorithm>
#include <array>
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
  const absl::StatusOr<std::string> text = ReadSettings(file);
  return text.ok() ? ParseManifest(*text, file) : Problem(file, text.status().message());
}

Manifest FromPackages(const std::vector<fs::path>& packages, std::string_view lone_name) {
  Manifest manifest;
  for (const fs::path& package : packages) {
    const bool named = packages.size() == 1 && !lone_name.empty();
    const std::string name = named ? std::string(lone_name) : package.stem().string();
    if (IsPrintableName(name)) {
      manifest.models.push_back({.name = name, .path = package});
    } else {
      manifest.problems.push_back(absl::StrCat(
          Quote(package.string()), ": a model's name must be printable UTF-8; rename the file"));
    }
  }
  return manifest;
}

Manifest FromFolder(const fs::path& folder, std::string_view lone_name) {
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
  return FromPackages(*packages, lone_name);
}

}  // namespace

Manifest ManifestFor(const fs::path& target, std::string_view lone_name) {
  std::error_code ignored;
  if (fs::is_directory(target, ignored)) return FromFolder(target, lone_name);
  if (target.extension() == ".pt2" || target.extension() == ".so") {
    return FromPackages({target}, lone_name);
  }
  return FromFile(target);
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

absl::StatusOr<std::string> ReadSettings(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return absl::NotFoundError(std::generic_category().message(errno));
  std::string text;
  for (std::array<char, 4096> block{}; stream.read(block.data(), block.size()).gcount() > 0;) {
    text.append(block.data(), stream.gcount());
    if (std::ssize(text) > kLargestManifest) {
      return absl::InvalidArgumentError(
          "a manifest may be 1 MiB at most; if this is a package, name it *.pt2");
    }
  }
  return text;
}

}  // namespace aotiserve
