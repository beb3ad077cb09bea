#include "config/target.h"

#include <algorithm>
#include <system_error>

#include <absl/strings/str_cat.h>

#include "config/exported.h"
#include "config/load_order.h"
#include "config/paste_damage.h"
#include "config/text.h"

namespace aotiserve {
namespace {

namespace fs = std::filesystem;

constexpr int kUsualHttpPort = 8000;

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

Manifest FromHub(const std::string& source) {
  const std::string id = HubIdIn(source);
  const std::string name = id.substr(id.rfind('/') + 1);
  if (!IsPrintableName(name)) {
    return {.problems = {Quote(source) + " is not a hub id, which has the form hf:ORG/NAME"}};
  }
  return {.server = {.http_port = kUsualHttpPort},
          .models = {{.name = name, .kind = ExportConfig{source}}}};
}

// It stays a list of models if its user has added some.
Manifest AsOneExport(Manifest manifest, const fs::path& folder) {
  const std::string text = ReadFile(folder / "manifest.yaml", /*most_mib=*/1).value_or("");
  const std::set<std::string> outermost = OutermostNames(manifest.models);
  if (!WithoutByteOrderMark(text).starts_with("# Written by `aotiserve export`") ||
      outermost.size() != 1) {
    return manifest;
  }
  const std::string& name = *outermost.begin();
  const auto is_step = [&](const ModelConfig& one) { return one.name.starts_with(name + "-"); };
  if (std::ranges::count_if(manifest.models, is_step) + 1 != std::ssize(manifest.models)) {
    return manifest;
  }
  const int64_t version = std::ranges::find(manifest.models, name, &ModelConfig::name)->version;
  manifest.models = {{.name = name, .path = folder, .version = version, .kind = ExportConfig()}};
  return manifest;
}

Manifest FromFolder(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder / "manifest.yaml", error)) {
    return AsOneExport(FromFile(folder / "manifest.yaml"), folder);
  }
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
  if (target.string().starts_with(kHubPrefix) && !fs::exists(target, ignored)) {
    return FromHub(target);
  }
  return IsPackage(target) ? FromPackages({target}) : FromFile(target);
}

std::string HubIdIn(std::string_view source) {
  return std::string(source.substr(0, source.find('@')).substr(kHubPrefix.size()));
}

Manifest Join(std::vector<Manifest> manifests) {
  Manifest all;
  const ServerConfig plain;
  const ServerConfig of_an_export = {.http_port = kUsualHttpPort};
  std::set<std::string> earlier;
  for (Manifest& one : manifests) {
    std::ranges::move(one.problems, std::back_inserter(all.problems));
    if (all.server == plain || all.server == of_an_export) {
      if (!one.server.http_port) one.server.http_port = all.server.http_port;
      all.server = one.server;
    } else if (one.server == of_an_export) {
      all.server.http_port = all.server.http_port.value_or(kUsualHttpPort);
    } else if (one.server != plain && one.server != all.server) {
      all.problems.emplace_back("two manifests have `server` settings; keep them in one");
    }
    std::set<std::string> names;
    for (ModelConfig& model : one.models) {
      if (names.insert(model.name).second && earlier.contains(model.name)) {
        all.problems.push_back(absl::StrCat("two models would be called ", Quote(model.name),
                                            "; list them in a manifest, with a `name` for each"));
      }
      all.models.push_back(std::move(model));
    }
    earlier.merge(names);
  }
  return all;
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
