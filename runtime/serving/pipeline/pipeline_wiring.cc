#include "runtime/serving/pipeline/pipeline_wiring.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include "config/text.h"
#include "runtime/signature/declared.h"

namespace aotiserve {
namespace {

using Names = std::vector<std::string>;

Formula Unknown() { return Formula::Symbol(kUnknownDim); }

Interval Overlap(Interval a, Interval b) {
  return {std::max(a.min, b.min), std::min(a.max, b.max)};
}

// The protocol has one name for both kinds of text, and a string is checked on arrival.
bool CanFeed(DType from, DType to) { return from == to || (IsText(from) && IsText(to)); }

// No size outside these is possible.
Interval SizesOf(const Signature& signature, const Formula& size) {
  if (const std::optional<int64_t> fixed = size.AsConstant()) return {*fixed, *fixed};
  const int dim = size.AsSymbol().value_or(kUnknownDim);
  return dim == kUnknownDim ? Interval{0, INT64_MAX} : signature.dims[dim].Accepted();
}

// What fills a slot.
struct Wire {
  std::string origin;  // `output "ids" of step "tokenize" is int64[1, ?]`
  TensorSpec spec;     // With the pipeline's name and dims.
  std::vector<Interval> sizes;
  std::optional<size_t> step;  // Nothing for an input of the pipeline.
  bool used = false;
};

// What is known of one of a step's dims.
struct Binding {
  Interval sizes;
  Formula size = Unknown();  // In the pipeline's dims.
};

Formula Translate(const Formula& size, std::span<const Binding> bindings) {
  const auto is_unknown = [&](int dim) {
    return dim == kUnknownDim || bindings[dim].size == Unknown();
  };
  if (std::ranges::any_of(size.Symbols(), is_unknown)) return Unknown();
  return size.Substitute([&](int dim) { return bindings[dim].size; });
}

// The pipeline's name for each of a step's tensors.
absl::StatusOr<Names> Rename(const TensorSpecs& specs,
                             const std::map<std::string, std::string>& renames, bool hide_others) {
  Names names;
  for (const TensorSpec& spec : specs) names.push_back(hide_others ? "" : spec.name);
  for (const auto& [own, name] : renames) {
    ASSIGN_OR_RETURN(const size_t i, specs.Find(own));
    names[i] = name;
  }
  return names;
}

class Wirer {
 public:
  explicit Wirer(const ModelConfig& config) : config_(config) {}

  absl::Status AddStep(const StepConfig& config, const Signature& signature) {
    if (signature.has_state) return Invalid("it keeps state, which no step of a pipeline may");
    ASSIGN_OR_RETURN(const Names inputs, Rename(signature.inputs, config.inputs, false));
    ASSIGN_OR_RETURN(const Names outputs,
                     Rename(signature.outputs, config.outputs, config.hides_other_outputs));
    std::vector<Binding> bindings;
    bindings.reserve(signature.dims.size());
    for (const Dim& dim : signature.dims) bindings.push_back({dim.Accepted()});
    PipelineWiring::Step& step = wiring_.steps.emplace_back(config);

    // Wires first, so that a new input of the pipeline shares the dims that they have bound.
    std::vector<size_t> unwired;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto found = slots_.find(inputs[i]); found != slots_.end()) {
        RETURN_IF_ERROR(Connect(found->second, signature, i, bindings));
      } else {
        unwired.push_back(i);
      }
    }
    for (const size_t i : unwired) {
      if (!slots_.contains(inputs[i])) {
        if (!IsListed(inputs[i]) && signature.inputs[i].fallback) continue;
        RETURN_IF_ERROR(AddInput(inputs[i], signature, i, bindings));
      }
      RETURN_IF_ERROR(Connect(slots_.at(inputs[i]), signature, i, bindings));
    }
    if (!config.lengths.empty()) {
      ASSIGN_OR_RETURN(step.lengths, FindLengths(config.lengths, signature));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].empty()) continue;
      if (std::ranges::count(outputs, outputs[i]) > 1) {
        return Invalid("two of its outputs would be named ", Quote(outputs[i]));
      }
      AddOutput(outputs[i], signature, i, bindings);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<PipelineWiring> Finish() && {
    RETURN_IF_ERROR(ChooseOutputs());
    for (PipelineWiring::Step& step : wiring_.steps) {
      RETURN_IF_ERROR(DropUnusedOutputs(step));
    }
    RETURN_IF_ERROR(OrderInputs());
    std::vector<TensorSpec> inputs;
    for (const size_t slot : wiring_.input_slots) inputs.push_back(wires_[slot].spec);
    wiring_.signature.inputs = {"input", std::move(inputs)};
    wiring_.slots = wires_.size();
    return std::move(wiring_);
  }

 private:
  std::vector<Dim>& dims() { return wiring_.signature.dims; }
  PipelineWiring::Step& step() { return wiring_.steps.back(); }

  bool IsListed(const std::string& input) const {
    return config_.inputs.empty() ||
           std::ranges::count(config_.inputs, input, &TensorConfig::tensor) > 0;
  }

  std::string SuggestTensor(const std::string& name) const {
    const auto names = slots_ | std::views::keys;
    return names.empty() ? "" : "; " + Suggest(name, Names(names.begin(), names.end()));
  }

  std::string Describe(const Signature& signature, const TensorSpecs& specs, size_t i) {
    return absl::StrCat(specs.Label(i), " of step ", Quote(step().config.model), " is ",
                        NameOf(specs[i].dtype), signature.DescribeShape(specs[i]));
  }

  absl::Status Connect(size_t slot, const Signature& signature, size_t i,
                       std::vector<Binding>& bindings) {
    Wire& wire = wires_[slot];
    const TensorSpec& spec = signature.inputs[i];
    const auto misfit = [&](std::string_view detail = "") {
      return Invalid("its ", signature.inputs.Label(i), " is ", NameOf(spec.dtype),
                     signature.DescribeShape(spec), detail, ", but ", wire.origin);
    };
    if (!CanFeed(wire.spec.dtype, spec.dtype) || wire.sizes.size() != spec.shape.size()) {
      return misfit();
    }
    for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
      const std::optional<int> dim = spec.shape[axis].AsSymbol();
      const Interval taken = dim ? bindings[*dim].sizes : SizesOf(signature, spec.shape[axis]);
      const Formula& size = wire.spec.shape[axis];
      // Another wire may have narrowed the pipeline's dim since this one was made.
      const Interval sizes =
          Overlap(taken, Overlap(wire.sizes[axis], SizesOf(wiring_.signature, size)));
      if (sizes.min > sizes.max) {
        return misfit(
            dim ? absl::StrCat(", where ", signature.dims[*dim].name, " is ", taken.ToString())
                : "");
      }
      if (const int own = size.AsSymbol().value_or(kUnknownDim); own != kUnknownDim) {
        Narrow(dims()[own], sizes);
      }
      if (!dim) continue;
      bindings[*dim] = {sizes, size == Unknown() ? bindings[*dim].size : size};
    }
    const std::optional<Tensor>& fallback = wire.spec.fallback;
    if (fallback && (!spec.fallback || spec.fallback->chars() != fallback->chars())) {
      wire.spec.fallback.reset();  // Two steps do not agree on it.
    }
    wire.used = true;
    step().inputs.push_back({spec.name, slot});
    return absl::OkStatus();
  }

  // So that a size which a later step would refuse is refused on arrival.
  static void Narrow(Dim& dim, Interval sizes) {
    dim.may_be_empty &= sizes.min == 0;
    dim.bounds = Overlap(dim.bounds, sizes);
  }

  Formula AddDim(std::string name, Interval sizes) {
    while (std::ranges::count(dims(), name, &Dim::name) > 0) name += '_';
    dims().push_back({.name = std::move(name)});
    dims().back().may_be_empty = true;
    Narrow(dims().back(), sizes);
    return Formula::Symbol(static_cast<int>(dims().size()) - 1);
  }

  absl::Status AddInput(const std::string& name, const Signature& signature, size_t i,
                        std::vector<Binding>& bindings) {
    if (!IsListed(name)) {
      return Invalid("its ", signature.inputs.Label(i), " is missing, since ", Quote(name),
                     " is neither among the pipeline's `inputs` nor an earlier step's output",
                     SuggestTensor(name));
    }
    const TensorSpec& spec = signature.inputs[i];
    Wire wire = {
        Describe(signature, signature.inputs, i),
        {.name = name, .dtype = spec.dtype, .range = spec.range, .fallback = spec.fallback}};
    for (const Formula& size : spec.shape) {
      const std::optional<Formula::Affine> affine = size.AsAffine();
      if (affine && bindings[affine->symbol].size == Unknown()) {
        Binding& binding = bindings[affine->symbol];
        binding.size = AddDim(signature.dims[affine->symbol].name, binding.sizes);
      }
      Formula own = Translate(size, bindings);
      if (own == Unknown()) {
        own = AddDim(absl::StrCat(name, ".", wire.sizes.size()), {0, INT64_MAX});
      }
      wire.sizes.push_back(SizesOf(wiring_.signature, own));
      wire.spec.shape.push_back(std::move(own));
    }
    wiring_.input_slots.push_back(slots_[name] = wires_.size());
    wires_.push_back(std::move(wire));
    return absl::OkStatus();
  }

  void AddOutput(const std::string& name, const Signature& signature, size_t i,
                 std::span<const Binding> bindings) {
    const TensorSpec& spec = signature.outputs[i];
    Wire wire = {.origin = Describe(signature, signature.outputs, i),
                 .spec = {.name = name, .dtype = spec.dtype},
                 .step = wiring_.steps.size() - 1};
    for (const Formula& size : spec.shape) {
      const int dim = size.AsSymbol().value_or(kUnknownDim);
      wire.sizes.push_back(dim == kUnknownDim ? SizesOf(signature, size) : bindings[dim].sizes);
      wire.spec.shape.push_back(Translate(size, bindings));
    }
    step().outputs.push_back({spec.name, slots_[name] = wires_.size()});
    wires_.push_back(std::move(wire));
  }

  absl::StatusOr<size_t> FindLengths(const std::string& name, const Signature& signature) {
    const auto found = slots_.find(name);
    if (found == slots_.end()) {
      return Invalid("`lengths` names ", Quote(name), ", which no earlier step gives",
                     SuggestTensor(name));
    }
    Wire& wire = wires_[found->second];
    if (!IsInteger(wire.spec.dtype) || wire.sizes.size() != 1) {
      return Invalid("`lengths` must hold one integer for each row, but ", wire.origin);
    }
    if (!signature.LengthDim()) {
      wiring_.signature.warnings.push_back(absl::StrCat(
          "step ", Quote(step().config.model), " gets each request whole, despite `lengths`: ",
          "that takes a package whose rows can be split on dim 0, with one dynamic dim 1"));
    }
    wire.used = true;
    return found->second;
  }

  // The slot that an entry of the pipeline's `inputs` or `outputs` names.
  absl::StatusOr<size_t> FindListed(const TensorConfig& entry, std::span<const size_t> among,
                                    std::string_view complaint) const {
    Names names;
    for (const size_t slot : among | std::views::reverse) {
      const Wire& wire = wires_[slot];
      names.push_back(wire.spec.name);
      if (wire.spec.name != entry.tensor) continue;
      if (!entry.dtype) return slot;
      ASSIGN_OR_RETURN(const DType dtype, ParseDType(*entry.dtype), WithContext(entry.origin, _));
      if (CanFeed(dtype, wire.spec.dtype)) return slot;
      return Invalid(entry.origin, ": ", Quote(entry.tensor), " is declared as ", NameOf(dtype),
                     ", but ", wire.origin);
    }
    return Invalid(entry.origin, ": ", complaint, " ", Quote(entry.tensor), "; ",
                   Suggest(entry.tensor, names));
  }

  absl::Status ChooseOutputs() {
    std::vector<size_t> made;
    for (size_t slot = 0; slot < wires_.size(); ++slot) {
      if (wires_[slot].step) made.push_back(slot);
    }
    std::vector<size_t>& chosen = wiring_.output_slots;
    for (const TensorConfig& entry : config_.outputs) {
      ASSIGN_OR_RETURN(const size_t slot, FindListed(entry, made, "no step gives the output"));
      if (std::ranges::count(chosen, slot) == 0) chosen.push_back(slot);
    }
    if (chosen.empty()) {
      for (const PipelineWiring::Port& port : step().outputs) chosen.push_back(port.slot);
    }
    std::vector<TensorSpec> outputs;
    for (const size_t slot : chosen) {
      wires_[slot].used = true;
      outputs.push_back(wires_[slot].spec);
    }
    SetNamedOutputs(std::move(outputs), wiring_.signature);
    return absl::OkStatus();
  }

  absl::Status OrderInputs() {
    if (config_.inputs.empty()) return absl::OkStatus();
    std::vector<size_t> listed;
    for (const TensorConfig& entry : config_.inputs) {
      ASSIGN_OR_RETURN(const size_t slot,
                       FindListed(entry, wiring_.input_slots, "no step takes the input"));
      if (std::ranges::count(listed, slot) == 0) listed.push_back(slot);
    }
    wiring_.input_slots = std::move(listed);
    return absl::OkStatus();
  }

  // A wire with a wrong name leaves an output unused, and asks callers for a tensor instead.
  absl::Status DropUnusedOutputs(PipelineWiring::Step& step) {
    const std::vector<PipelineWiring::Port> all = step.outputs;
    std::erase_if(step.outputs, [&](const auto& port) { return !wires_[port.slot].used; });
    std::string hint;
    for (const PipelineWiring::Port& port : all) {
      if (!wires_[port.slot].used && hint.empty()) hint = SuggestWire(port.slot);
    }
    if (!step.outputs.empty()) {
      if (!hint.empty() && config_.inputs.empty()) wiring_.signature.warnings.push_back(hint);
      return absl::OkStatus();
    }
    for (const PipelineWiring::Port& port : step.inputs) {
      const std::string& name = wires_[port.slot].spec.name;
      const std::optional<size_t> maker = wires_[slots_.at(name)].step;
      if (wires_[port.slot].step || !maker || &wiring_.steps[*maker] == &step) continue;
      hint = absl::StrCat("it takes ", Quote(name), " from the later step ",
                          Quote(wiring_.steps[*maker].config.model),
                          ", but each step must come after those that feed it, with no cycle");
      break;
    }
    return Invalid(
        "step ", Quote(step.config.model), ": none of its outputs is used; ",
        hint.empty() ? "list one in the pipeline's `outputs`, or remove the step" : hint);
  }

  std::string SuggestWire(size_t unused) const {
    const Wire& wire = wires_[unused];
    for (const size_t slot : wiring_.input_slots) {
      const TensorSpec& input = wires_[slot].spec;
      if (slot < unused || input.fallback || !CanFeed(wire.spec.dtype, input.dtype) ||
          input.shape.size() != wire.sizes.size()) {
        continue;
      }
      return absl::StrCat("callers must send ", Quote(input.name), ", while no step takes ",
                          Quote(wire.spec.name), "; to join them, give the later step `inputs: {",
                          Quote(input.name), ": ", Quote(wire.spec.name), "}`");
    }
    return "";
  }

  const ModelConfig& config_;
  PipelineWiring wiring_;
  std::vector<Wire> wires_;              // By slot.
  std::map<std::string, size_t> slots_;  // The latest that has each name.
};

}  // namespace

absl::StatusOr<PipelineWiring> WirePipeline(const ModelConfig& config,
                                            std::span<const Signature* const> signatures) {
  Wirer wirer(config);
  for (size_t i = 0; i < signatures.size(); ++i) {
    const StepConfig& step = config.steps()[i];
    RETURN_IF_ERROR(WithContext("step " + Quote(step.model), wirer.AddStep(step, *signatures[i])));
  }
  return std::move(wirer).Finish();
}

}  // namespace aotiserve
