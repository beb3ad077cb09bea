#include "config/triton/ensemble.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "config/text.h"

namespace aotiserve {

absl::StatusOr<std::vector<StepConfig>> ReadEnsemble(const inference::ModelEnsembling& ensemble) {
  std::vector<StepConfig> left;
  std::set<std::string> unmade;  // The outputs of the steps that are left.
  for (const inference::ModelEnsembling::Step& step : ensemble.step()) {
    if (!IsPrintableName(step.model_name())) {
      return absl::InvalidArgumentError("each step needs a printable `model_name`");
    }
    left.push_back({step.model_name(),
                    step.model_version() > 0 ? std::optional(step.model_version()) : std::nullopt,
                    {step.input_map().begin(), step.input_map().end()},
                    {step.output_map().begin(), step.output_map().end()},
                    /*hides_other_outputs=*/true});
    for (const std::string& tensor : left.back().outputs | std::views::values) {
      if (unmade.insert(tensor).second) continue;
      return Invalid("two steps give the tensor ", Quote(tensor));
    }
  }
  if (left.empty()) return absl::InvalidArgumentError("it has no `step`");

  std::vector<StepConfig> steps;
  while (!left.empty()) {
    const auto next = std::ranges::find_if(left, [&](const StepConfig& step) {
      return std::ranges::none_of(step.inputs | std::views::values,
                                  [&](const std::string& name) { return unmade.contains(name); });
    });
    if (next == left.end()) {
      return Invalid("its steps form a cycle, so ", Quote(left[0].model), " can never run");
    }
    for (const std::string& tensor : next->outputs | std::views::values) unmade.erase(tensor);
    steps.push_back(std::move(*next));
    left.erase(next);
  }
  return steps;
}

}  // namespace aotiserve
