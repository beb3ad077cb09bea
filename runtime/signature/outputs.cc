#include "runtime/signature/outputs.h"

#include <algorithm>

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "config/text.h"
#include "runtime/signature/naming.h"

namespace aotiserve {
namespace {

// The dim in which `other` differs from `base`, if there is exactly one.
std::optional<int> OnlyChange(const Observation& base, const Observation& other) {
  std::optional<int> changed;
  for (int dim = 0; dim < std::ssize(base.dims); ++dim) {
    if (base.dims[dim] == other.dims[dim]) continue;
    if (changed) return std::nullopt;
    changed = dim;
  }
  return changed;
}

// A linear formula through `sizes`, one for each observation.
std::optional<Formula> Fit(const Signature& signature, std::span<const Observation> observations,
                           std::span<const int64_t> sizes) {
  const Observation& base = observations[0];
  std::vector<std::optional<int64_t>> slopes(base.dims.size());
  for (size_t i = 1; i < observations.size(); ++i) {
    if (const std::optional<int> dim = OnlyChange(base, observations[i])) {
      slopes[*dim] = (sizes[i] - sizes[0]) / (observations[i].dims[*dim] - base.dims[*dim]);
    }
  }
  Formula formula(static_cast<double>(sizes[0]));
  for (int dim = 0; dim < std::ssize(slopes); ++dim) {
    const Interval bounds = signature.dims[dim].bounds;
    if (!slopes[dim] && bounds.min < bounds.max) return std::nullopt;
    const Formula change = Formula::Symbol(dim) - Formula(static_cast<double>(base.dims[dim]));
    formula = formula + Formula(static_cast<double>(slopes[dim].value_or(0))) * change;
  }
  for (size_t i = 0; i < observations.size(); ++i) {
    if (formula.Evaluate(observations[i].dims) != sizes[i]) return std::nullopt;
  }
  return formula;
}

absl::Status InferShape(const Signature& signature, std::span<const Observation> observations,
                        bool data_dependent, TensorSpec& spec) {
  std::vector<Tensor> seen;
  for (const Observation& observation : observations) {
    const std::optional<Tensor>& output = observation.outputs[spec.leaf];
    if (!output || (!seen.empty() && output->shape.size() != seen[0].shape.size())) {
      return Invalid("output ", Quote(spec.name), " changes its rank between runs");
    }
    seen.push_back(*output);
  }
  spec.dtype = seen[0].dtype;
  spec.sources.dtype = spec.sources.shape = Source::kProbe;
  for (size_t axis = 0; axis < seen[0].shape.size(); ++axis) {
    std::vector<int64_t> sizes(seen.size());
    std::ranges::transform(seen, sizes.begin(), [&](const Tensor& t) { return t.shape[axis]; });
    const auto size = data_dependent ? std::nullopt : Fit(signature, observations, sizes);
    spec.shape.push_back(size.value_or(Formula::Symbol(kUnknownDim)));
  }
  return absl::OkStatus();
}

// The manifest may fill in a size that probes could not tell, or say that one varies where the
// probes' few sizes did not show it. It may not give another number or rank.
absl::Status ApplyShape(const Signature& signature, const TensorConfig& config, TensorSpec& spec) {
  if (!config.shape) return absl::OkStatus();
  const std::vector<std::string>& declared = *config.shape;
  const Shape known = spec.StaticShape();
  bool agrees = declared.size() == known.size();
  for (size_t axis = 0; agrees && axis < known.size(); ++axis) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(declared[axis], &size)) size = -1;
    if (spec.shape[axis].AsSymbol() == kUnknownDim && size >= 0) {
      spec.shape[axis] = Formula(static_cast<double>(size));
      spec.sources.shape = Source::kManifest;
    } else if (size < 0 && known[axis] >= 0 && !signature.dims.empty()) {
      spec.shape[axis] = Formula::Symbol(kUnknownDim);
      spec.sources.shape = Source::kManifest;
    } else {
      agrees = size == known[axis];
    }
  }
  if (agrees) return absl::OkStatus();
  return Invalid(config.origin, ": output ", Quote(spec.name), " has shape ",
                 signature.DescribeShape(spec), " in the package, but the manifest says ",
                 Quote(absl::StrCat("[", absl::StrJoin(declared, ", "), "]")));
}

}  // namespace

absl::StatusOr<TensorSpecs> InferOutputs(const Signature& signature,
                                         std::span<const Observation> observations,
                                         bool data_dependent,
                                         std::span<const TensorConfig> configs) {
  const std::vector<std::optional<Tensor>>& first = observations[0].outputs;
  if (first.size() != LeafPaths(signature.result).size()) {
    return absl::InvalidArgumentError(
        "it returns other values than its call spec lists; export it through torch.export.export");
  }
  std::vector<size_t> leaves;
  for (size_t leaf = 0; leaf < first.size(); ++leaf) {
    if (first[leaf]) leaves.push_back(leaf);
  }
  std::vector<TensorSpec> specs = NameOutputs(signature.result, leaves);
  for (TensorSpec& spec : specs) {
    RETURN_IF_ERROR(InferShape(signature, observations, data_dependent, spec));
  }
  ASSIGN_OR_RETURN(const auto matched, ApplyConfigs("output", configs, specs));
  for (size_t i = 0; i < specs.size(); ++i) {
    if (matched[i] == nullptr) continue;
    RETURN_IF_ERROR(ApplyShape(signature, *matched[i], specs[i]));
    specs[i].finite = matched[i]->finite;
  }
  return TensorSpecs("output", std::move(specs));
}

}  // namespace aotiserve
