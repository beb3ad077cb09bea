#include "server/cli/pick_package.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/str_join.h>

#include "config/exported.h"
#include "config/text.h"
#include "runtime/serving/exported/exporter.h"

namespace aotiserve {

absl::StatusOr<PickedPackage> PickPackage(const Manifest& manifest, const std::string& wanted) {
  if (!manifest.problems.empty()) return Invalid(absl::StrJoin(manifest.problems, "; "));
  std::vector<std::string> names;
  std::map<std::string, PickedPackage> found;  // The highest version of each.
  for (const ModelConfig& entry : manifest.models) {
    std::vector<ModelConfig> models = {entry};
    if (entry.As<ExportConfig>() && (wanted.empty() || wanted.starts_with(entry.name))) {
      ASSIGN_OR_RETURN(const Export exported, FindExport(entry, manifest.server, {}));
      ASSIGN_OR_RETURN(models, ReadExport(entry, exported.folder));
    }
    for (const ModelConfig& config : models) {
      if (!config.As<PackageConfig>() && !config.As<ExportConfig>()) continue;
      if (std::ranges::count(names, config.name) == 0) names.push_back(config.name);
      if (!wanted.empty() && config.name != wanted && entry.name != wanted) continue;
      PickedPackage& best = found[config.name];
      if (best.entry.empty() || config.version > best.config.version) best = {config, entry.name};
    }
  }
  if (names.empty()) return absl::NotFoundError("there is no package");
  if (found.empty()) {
    return absl::NotFoundError(
        absl::StrCat("there is no package ", Quote(wanted), "; ", Suggest(wanted, names)));
  }
  if (found.size() == 1) return found.begin()->second;
  return Invalid("there are ", found.size(), " packages; add --model and ", Choices(names));
}

}  // namespace aotiserve
