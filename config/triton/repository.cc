#include "config/triton/repository.h"

#include <set>

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "config/target.h"
#include "config/text.h"
#include "config/triton/config.h"
#include "config/triton/torchscript.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfig = "config.pbtxt";

// Folders may come and go while this looks.
bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::set<int64_t> VersionsIn(const fs::path& model) {
  std::set<int64_t> versions;
  for (const fs::path& folder : ListFolder(model).value_or(std::vector<fs::path>())) {
    const std::string name = folder.filename();
    int64_t version = 0;
    const bool plain = absl::SimpleAtoi(name, &version) && name == absl::StrCat(version);
    if (plain && version >= 0 && Exists(folder / "")) versions.insert(version);
  }
  return versions;
}

bool IsModel(const fs::path& folder) {
  return Exists(folder / kConfig) || !VersionsIn(folder).empty();
}

// Without a config, everything follows from the package.
absl::StatusOr<std::vector<ModelConfig>> ReadModel(const fs::path& folder,
                                                   const std::set<int64_t>& versions) {
  const fs::path file = folder / kConfig;
  if (!Exists(file)) {
    const int64_t version = versions.empty() ? 1 : *versions.rbegin();
    ModelConfig model = {.name = folder.filename(),
                         .path = folder / absl::StrCat(version, "/model.pt2"),
                         .version = version,
                         .kind = PackageConfig{.every_gpu = true}};
    if (HasOnlyTorchScript(model)) model.problem = AskForExport(model);
    return std::vector{model};
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, /*most_mib=*/1),
                   WithContext(file.string(), _));
  return ParseTritonConfig(text, file, versions);
}

}  // namespace

bool IsTritonRepository(const fs::path& target) {
  const std::vector<fs::path> entries = ListFolder(target).value_or(std::vector<fs::path>());
  const auto is_ours = [](const fs::path& file) {
    return file.filename() == "manifest.yaml" || file.extension() == ".pt2";
  };
  return std::ranges::none_of(entries, is_ours) && std::ranges::any_of(entries, IsModel);
}

Manifest ReadTritonRepository(const fs::path& folder) {
  const absl::StatusOr<std::vector<fs::path>> entries = ListFolder(folder);
  if (!entries.ok()) {
    return {.problems = {absl::StrCat(folder.string(), ": ", entries.status().message())}};
  }
  Manifest manifest;
  for (const fs::path& model : *entries) {
    if (!IsModel(model)) continue;
    if (!IsPrintableName(model.filename().string())) {
      manifest.problems.push_back(absl::StrCat(
          Quote(model.string()), ": a model's name must be printable UTF-8; rename the folder"));
      continue;
    }
    const std::set<int64_t> versions = VersionsIn(model);
    const absl::StatusOr<std::vector<ModelConfig>> configs = ReadModel(model, versions);
    if (configs.ok()) {
      manifest.models.insert(manifest.models.end(), configs->begin(), configs->end());
    } else {
      manifest.models.push_back({.name = model.filename(),
                                 .version = versions.empty() ? 1 : *versions.rbegin(),
                                 .problem = configs.status()});
    }
  }
  if (manifest.models.empty()) {
    manifest.problems.push_back(absl::StrCat(folder.string(), ": this repository holds no model"));
  }
  return manifest;
}

}  // namespace aotiserve
