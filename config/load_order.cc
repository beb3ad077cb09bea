#include "config/load_order.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include <absl/strings/str_join.h>

#include "config/text.h"

namespace aotiserve {
namespace {

// For each name that is in no wave yet, one of its steps that is in none either.
using Waits = std::map<std::string, std::string>;

Waits FindWaits(const std::vector<ModelConfig>& left) {
  std::set<std::string> names;
  for (const ModelConfig& model : left) names.insert(model.name);
  Waits waits;
  for (const ModelConfig& model : left) {
    for (const StepConfig& step : model.Dependencies()) {
      if (names.contains(step.model)) waits.emplace(model.name, step.model);
    }
  }
  return waits;
}

absl::Status DescribeCycle(const std::string& start, const Waits& waits) {
  std::vector<std::string> path = {start};
  while (std::ranges::count(path, path.back()) == 1) path.push_back(waits.at(path.back()));
  return Invalid("its steps form a cycle: ", absl::StrJoin(path, " -> "));
}

}  // namespace

void PairVersions(std::vector<ModelConfig>& models) {
  std::map<std::string, std::set<int64_t>> versions;
  for (const ModelConfig& model : models) versions[model.name].insert(model.version);
  for (ModelConfig& model : models) {
    auto* pipeline = std::get_if<PipelineConfig>(&model.kind);
    if (pipeline == nullptr) continue;
    const auto pair = [&](StepConfig& step) {
      if (step.version || versions[model.name].size() == 1) return;
      if (versions[step.model].contains(model.version)) step.version = model.version;
    };
    std::ranges::for_each(pipeline->steps, pair);
    std::ranges::for_each(pipeline->routes | std::views::values, pair);
  }
}

std::set<std::string> OutermostNames(std::span<const ModelConfig> models) {
  std::set<std::string> names;
  for (const ModelConfig& model : models) names.insert(model.name);
  for (const ModelConfig& model : models) {
    for (const StepConfig& step : model.Dependencies()) names.erase(step.model);
  }
  return names;
}

std::vector<std::vector<ModelConfig>> InLoadOrder(std::span<const ModelConfig> models) {
  std::vector<std::vector<ModelConfig>> waves;
  for (std::vector<ModelConfig> left(models.begin(), models.end()); !left.empty();) {
    const Waits waits = FindWaits(left);
    std::set<std::string> slow;
    for (const ModelConfig& model : left) {
      if (model.IsFromHub()) slow.insert(model.name);
    }
    const auto is_quick = [&](const ModelConfig& model) {
      return !waits.contains(model.name) && !slow.contains(model.name);
    };
    const bool any_is_quick = std::ranges::any_of(left, is_quick);
    std::vector<ModelConfig> wave;
    std::vector<ModelConfig> later;
    for (ModelConfig& model : left) {
      const bool is_due = any_is_quick ? is_quick(model) : !waits.contains(model.name);
      (is_due ? wave : later).push_back(std::move(model));
    }
    if (wave.empty()) {
      wave.swap(later);
      for (ModelConfig& model : wave) model.problem.Update(DescribeCycle(model.name, waits));
    }
    waves.push_back(std::move(wave));
    left = std::move(later);
  }
  return waves;
}

}  // namespace aotiserve
