#include "runtime/signature/inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/signature/naming.h"
#include "runtime/signature/shape_solver.h"
#include "runtime/signature/strides.h"

namespace aotiserve {
namespace {

using Specs = std::vector<TensorSpec>;
using Configs = std::vector<const TensorConfig*>;

absl::Status AskForInputs(const Specs& specs) {
  std::string lines;
  for (const TensorSpec& spec : specs) {
    absl::StrAppend(&lines, "      ", Quote(spec.name), ": {dtype: float32, shape: [batch, 8]}\n");
  }
  return Invalid(
      "it has no wrapper source that says what its inputs are. Describe each tensor in the ",
      "manifest as it was exported, and leave out constants:\n    inputs:\n", lines,
      "    dims: {batch: [1, 64]}");
}

// With no wrapper, the tensors are the leaves that the manifest describes.
absl::StatusOr<Specs> NameDescribedInputs(const CallSpec& call, const ModelConfig& config) {
  std::vector<size_t> leaves(CountInputLeaves(call));
  std::iota(leaves.begin(), leaves.end(), 0);
  Specs all = NameInputs(call, leaves, nullptr);
  if (config.inputs.empty()) return AskForInputs(all);
  ASSIGN_OR_RETURN(const Configs configs, ApplyConfigs("input", config.inputs, all));
  std::erase_if(leaves, [&](size_t leaf) { return configs[leaf] == nullptr; });
  return NameInputs(call, leaves, nullptr);
}

absl::StatusOr<Specs> NameTensors(const CallSpec& call, const WrapperFacts* wrapper,
                                  std::span<const Declaration> declarations,
                                  const ModelConfig& config, std::vector<std::string>& warnings) {
  const size_t leaf_count = CountInputLeaves(call);
  if (!declarations.empty()) {
    const Declaration& last = declarations.back();
    std::vector<size_t> leaves;
    for (const DeclaredInput& input : last.inputs) leaves.push_back(input.leaf);
    const size_t count = wrapper != nullptr ? wrapper->inputs.size() : leaves.size();
    for (const Declaration& declaration : declarations) {
      const auto outside = [&](const DeclaredInput& input) { return input.leaf >= leaf_count; };
      if (declaration.inputs.size() == count && std::ranges::none_of(declaration.inputs, outside)) {
        continue;
      }
      return Invalid("the ", NameOf(declaration.source),
                     " in it describes another call than its compiled model takes (",
                     declaration.inputs.size(), " and ", count,
                     " tensors); package them together again");
    }
    return NameInputs(call, leaves, &last);
  }
  if (wrapper == nullptr) return NameDescribedInputs(call, config);
  if (const auto leaves = LocateInputs(wrapper->inputs, leaf_count)) {
    return NameInputs(call, *leaves, nullptr);
  }
  warnings.emplace_back(
      "inputs are numbered, because the first or last argument is a constant and the package does "
      "not say which; name them in the manifest, or export with aotiserve.export");
  return OrdinalNames("input", wrapper->inputs.size());
}

absl::Status ReadDTypes(const WrapperFacts& wrapper, Specs& specs) {
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::string label = absl::StrCat("input ", Quote(specs[i].name));
    if (wrapper.inputs[i].dtype.empty()) {
      return Invalid(label, " is a dynamic number; export it as a 0-d tensor instead");
    }
    ASSIGN_OR_RETURN(specs[i].dtype, ParseDType(wrapper.inputs[i].dtype), WithContext(label, _));
    // Until the shapes are solved, this tells apart the inputs of a Triton config.
    for (const CompiledAxis& axis : wrapper.inputs[i].axes) {
      specs[i].shape.push_back(axis.size ? Formula(static_cast<double>(*axis.size))
                                         : Formula::Symbol(kUnknownDim));
    }
    specs[i].sources.dtype = specs[i].sources.shape = Source::kWrapper;
  }
  return absl::OkStatus();
}

absl::Status SetRange(TensorSpec& spec, const std::optional<Interval>& range, Source source) {
  if (!range) return absl::OkStatus();
  const Interval limits = LimitsOf(spec.dtype);
  spec.range = {std::max(range->min, limits.min), std::min(range->max, limits.max)};
  spec.sources.range = source;
  if (IsFloat(spec.dtype) || spec.range->min > spec.range->max) {
    return Invalid("input ", Quote(spec.name), " is ", NameOf(spec.dtype),
                   ", which a range of whole numbers ", range->ToString(), " does not fit");
  }
  return absl::OkStatus();
}

absl::Status SetPad(TensorSpec& spec, std::optional<double> pad) {
  if (!pad) return absl::OkStatus();
  if (!IsFloat(spec.dtype)) {
    constexpr int64_t kExact = int64_t{1} << 53;
    const bool whole = std::abs(*pad) <= kExact && *pad == std::round(*pad);
    if (!whole || !LimitsOf(spec.dtype).Contains(std::llround(*pad))) {
      return Invalid("input ", Quote(spec.name), " is ", NameOf(spec.dtype),
                     ", which cannot hold the pad ", *pad);
    }
  }
  spec.pad = Tensor::Generate(spec.dtype, {}, [&](size_t) { return *pad; });
  return absl::OkStatus();
}

absl::StatusOr<ShapeSolver::Solution> SolveShapes(const WrapperFacts* wrapper,
                                                  std::span<const Declaration> declarations,
                                                  const ModelConfig& config, const Configs& configs,
                                                  Specs& specs) {
  const TensorSpecs names("input", specs);
  ShapeSolver solver(names, wrapper);
  for (size_t i = 0; i < specs.size(); ++i) {
    for (const Declaration& declaration : declarations) {
      RETURN_IF_ERROR(solver.Declare(i, declaration.inputs[i].shape, declaration.source));
      RETURN_IF_ERROR(SetRange(specs[i], declaration.inputs[i].range, declaration.source));
      specs[i].sources.shape = declaration.source;
    }
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (const TensorConfig* entry = configs[i]) {
      RETURN_IF_ERROR(
          WithContext(entry->origin, SetRange(specs[i], entry->range, Source::kManifest)));
      RETURN_IF_ERROR(WithContext(entry->origin, SetPad(specs[i], entry->pad)));
      if (const auto& shape = entry->shape) {
        RETURN_IF_ERROR(WithContext(entry->origin, solver.Declare(i, *shape, Source::kManifest)));
        specs[i].sources.shape = Source::kManifest;
      }
    }
    if (specs[i].sources.shape == Source::kDefault || specs[i].sources.dtype == Source::kDefault) {
      return AskForInputs(specs);
    }
    if (IsText(specs[i].dtype)) {
      return Invalid(names.Label(i), " is declared as ", NameOf(specs[i].dtype),
                     ", but a package takes only numbers");
    }
  }
  for (const Declaration& declaration : declarations) {
    for (const auto& [name, bounds] : declaration.dims) {
      RETURN_IF_ERROR(solver.Bound(name, bounds, declaration.source, ""));
    }
  }
  for (const DimConfig& dim : config.dims) {
    RETURN_IF_ERROR(solver.Bound(dim.dim, dim.bounds, Source::kManifest, dim.origin + ": "));
  }
  return std::move(solver).Solve();
}

absl::Status SetOffsets(const TensorConfig& config, const std::string& into, size_t i,
                        Specs& specs) {
  const TensorSpecs inputs("input", specs);
  ASSIGN_OR_RETURN(const size_t values, inputs.Find(into));
  const TensorSpec& spec = specs[i];
  if ((spec.dtype != DType::kInt32 && spec.dtype != DType::kInt64) || spec.shape.size() != 1) {
    return Invalid(inputs.Label(i),
                   " cannot hold offsets, which are int32 or int64 and have one dim");
  }
  const std::vector<Formula>& shape = specs[values].shape;
  const std::optional<int> count = shape.empty() ? std::nullopt : shape[0].AsSymbol();
  if (!count || spec.Has(*count)) {
    return Invalid("offsets into ", inputs.Label(values),
                   " need its dim 0 to be dynamic, with a Dim of its own");
  }
  if (config.pad) return absl::InvalidArgumentError("offsets are never padded; remove `pad`");
  specs[i].offsets_into = values;
  return absl::OkStatus();
}

absl::Status RequireBounds(const Signature& signature) {
  const auto dim = std::ranges::find(signature.dims, Source::kDefault, &Dim::bounds_source);
  if (dim == signature.dims.end()) return absl::OkStatus();
  return Invalid("nothing says which sizes of ", Quote(dim->name),
                 " it was compiled for; add them to the ", "manifest, as in `dims: {",
                 Quote(dim->name), ": [1, 64]}`");
}

absl::Status AddCondition(const SizeCondition& condition, Signature& signature) {
  for (const SizeCondition::Term& term : condition.terms) {
    if (term.kind != SizeCondition::Term::Kind::kSize) continue;
    if (std::cmp_greater_equal(term.value, signature.inputs.size()) ||
        term.axis >= signature.inputs[term.value].shape.size()) {
      return absl::InvalidArgumentError("a condition in it names no axis; export the model again");
    }
  }
  signature.conditions.push_back(condition);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Signature> ReadInputs(const CallSpec& call, const WrapperFacts* wrapper,
                                     std::span<const Declaration> declarations,
                                     const ModelConfig& config) {
  Signature signature{.result = call.result};
  ASSIGN_OR_RETURN(Specs specs,
                   NameTensors(call, wrapper, declarations, config, signature.warnings));
  if (wrapper != nullptr) {
    RETURN_IF_ERROR(ReadDTypes(*wrapper, specs));
  }
  ASSIGN_OR_RETURN(const Configs configs, ApplyConfigs("input", config.inputs, specs));
  ASSIGN_OR_RETURN(ShapeSolver::Solution solution,
                   SolveShapes(wrapper, declarations, config, configs, specs));
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i].shape = solution.shapes[i];
    if (wrapper == nullptr || !wrapper->inputs[i].used) continue;
    ASSIGN_OR_RETURN(specs[i].strides, CompleteStrides(solution.shapes[i], solution.strides[i]),
                     WithContext(absl::StrCat("input ", Quote(specs[i].name)), _));
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    const TensorConfig* entry = configs[i];
    if (entry == nullptr || !entry->offsets_into) continue;
    RETURN_IF_ERROR(WithContext(entry->origin, SetOffsets(*entry, *entry->offsets_into, i, specs)));
  }
  signature.dims = std::move(solution.dims);
  signature.inputs = TensorSpecs("input", std::move(specs));
  RETURN_IF_ERROR(RequireBounds(signature));
  for (const Declaration& declaration : declarations) {
    for (const SizeCondition& one : declaration.conditions) {
      RETURN_IF_ERROR(AddCondition(one, signature));
    }
  }
  return signature;
}

}  // namespace aotiserve
