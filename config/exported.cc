#include "config/exported.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "config/load_order.h"
#include "config/run_settings.h"
#include "config/target.h"
#include "config/text.h"

namespace aotiserve {
namespace {

// A step takes only `batching`, for its queue. The others are about the model's own work.
void ApplySettings(const std::string& settings, ModelConfig& model) {
  std::vector<std::string> none;  // The entry has been read once already.
  const std::optional<YamlValue> entry = YamlValue::Parse(settings, "", none);
  PackageConfig unused;
  auto* package = std::get_if<PackageConfig>(&model.kind);
  std::vector<YamlValue::Field> fields = RunSettingsOf(model, package ? *package : unused);
  std::erase_if(fields, [&](const auto& field) { return !package && field.first != "batching"; });
  if (entry) entry->ReadFields(fields);
}

void Rename(const std::string& outermost, const std::string& wanted, ModelConfig& model) {
  const auto rename = [&](std::string& name) {
    name = name == outermost ? wanted
                             : absl::StrCat(wanted, "-", absl::StripPrefix(name, outermost + "-"));
  };
  rename(model.name);
  auto* pipeline = std::get_if<PipelineConfig>(&model.kind);
  if (pipeline == nullptr) return;
  const auto follow = [&](StepConfig& step) {
    rename(step.model);
    step.version.reset();
  };
  std::ranges::for_each(pipeline->steps, follow);
  std::ranges::for_each(pipeline->routes | std::views::values, follow);
}

}  // namespace

absl::StatusOr<std::vector<ModelConfig>> ReadExport(const ModelConfig& entry,
                                                    const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "manifest.yaml";
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) {
    return absl::NotFoundError(absl::StrCat(
        folder.string(), ": it is a folder with no manifest.yaml; name a package, or an export"));
  }
  Manifest manifest = ManifestFor(file);
  if (!manifest.problems.empty()) return Invalid(absl::StrJoin(manifest.problems, "; "));
  const std::set<std::string> outermost = OutermostNames(manifest.models);
  if (outermost.size() != 1) {
    return Invalid(file.string(), ": it has ", outermost.size(),
                   " models that are no other's step, so it cannot be served as one");
  }
  std::set<std::string> names;
  for (ModelConfig& model : manifest.models) {
    Rename(*outermost.begin(), entry.name, model);
    if (model.As<ExportConfig>() || !names.insert(model.name).second) {
      return Invalid(file.string(), ": an export may hold neither another, nor two versions");
    }
    model.version = entry.version;
    model.rollout = {};
    model.on_demand = false;
    if (model.As<PackageConfig>()) model.package().may_be_evicted = entry.on_demand;
    ApplySettings(std::get<ExportConfig>(entry.kind).settings, model);
  }
  return std::move(manifest.models);
}

}  // namespace aotiserve
